#include "train/privacy/ledger.h"

#include <algorithm>
#include <ranges>

#include "base/crypto/hash.h"
#include "base/json/versioned_json.h"
#include "base/quantities.h"

namespace prefopt {
namespace {

constexpr const char* kElsewhere =
    "choose another output.dir, and remember that each run on the same rows spends an ε of its own";
constexpr const char* kRestore =
    "put back the file as the run left it (a checkpoint's copy lacks the later steps)";

Json read_report(const fs::path& path) {
  if (!fs::exists(path)) return {};
  return read_ledger_file(path,
                          fmt::format("what was spent here is unknown; {}, or {}", kRestore, kElsewhere));
}

/// A new ledger's id. The id is not random, so that a test can show that a private run's files, apart from
/// the weights, do not depend on its rows.
std::string make_id(const fs::path& path, const Json& settings) {
  return digest_of(dump_json({fs::weakly_canonical(fs::absolute(path)).string(), settings}));
}

/// A ledger's id. Format 1 stores none, so its id is derived from its path and contents.
std::string id_of(const Json& ledger, const fs::path& path) {
  return ledger.contains("id") ? ledger.at("id").get<std::string>() : make_id(path, ledger);
}

std::optional<double> total_epsilon(Accountant& accountant, const Lineage& earlier, const std::string& unit,
                                    const std::vector<GaussianSteps>& own, double own_epsilon) {
  std::optional<std::vector<GaussianSteps>> all = earlier.history_for(unit);
  if (!all) return std::nullopt;
  if (all->empty()) return own_epsilon;
  all->insert(all->end(), own.begin(), own.end());
  return accountant.epsilon(*all);
}

}  // namespace

Json read_ledger_file(const fs::path& path, std::string_view if_damaged) {
  try {
    return read_checksummed_json(path, kLedgerFormat);
  } catch (const NewerFormatError&) {
    throw;
  } catch (const InputError& error) {
    throw InputError("the privacy ledger is damaged ({}), so {}", error.what(), if_damaged);
  }
}

Ancestor run_of_ledger(const Json& ledger, const fs::path& path) {
  if (ledger.at("private") != true) return {};
  return {"", id_of(ledger, path), ledger.at("unit"), parse_history(ledger.at("history"))};
}

Json with_earlier_runs(Json ledger, const fs::path& path, const Lineage& earlier) {
  const Lineage known(member(ledger, "earlier_runs"));
  const std::string id = id_of(ledger, path);
  Lineage all = known;
  all.add(earlier);
  all.remove(id);
  if (all.json() == known.json()) return ledger;
  const auto delta = ledger.at("delta").get<double>();
  if (delta <= 0 || delta >= 1) throw InputError("its delta is impossible; restore the file from its source");
  Accountant accountant(delta);
  const auto total = total_epsilon(accountant, all, ledger.at("unit"), parse_history(ledger.at("history")),
                                   member_or<double>(ledger, "epsilon", INFINITY));
  ledger.update(Json{{"format_version", kLedgerFormat},
                     {"id", id},
                     {"total_epsilon", total ? Json(*total) : Json()},
                     {"earlier_runs", all.json()}});
  return ledger;
}

Ledger::Ledger(fs::path path, PrivacySettings settings, int64_t steps_taken, Lineage earlier)
    : path_(std::move(path)),
      settings_(std::move(settings)),
      accountant_(settings_.delta),
      earlier_(std::move(earlier)),
      report_(read_report(path_)) {
  id_ = report_.is_null()
            ? make_id(path_, {settings_.config_digest, history_json({settings_.spending}), earlier_.json()})
            : id_of(report_, path_);
  if (!report_.is_null()) read_history();
  // The starting model's folder may have lost its ledger since the run began.
  if (steps_taken > 0)
    earlier_.add(in_json_file(path_, [&] { return Lineage(member(report_, "earlier_runs")); }));
  // A run that starts from this folder's own export already has those steps in its history.
  earlier_.remove(id_);
  if (steps_spent() < steps_taken) {
    throw InputError(
        "{} counts {}, but the checkpoint has taken {}, so what was spent here is unknown; {}, or {}",
        path_.string(), counted(steps_spent(), "step"), steps_taken, kRestore, kElsewhere);
  }
  const GaussianSteps& own = settings_.spending;
  if (history_.empty() || history_.back().sample_rate != own.sample_rate ||
      history_.back().noise_multiplier != own.noise_multiplier)
    history_.push_back({own.sample_rate, own.noise_multiplier, 0});

  const auto is_affordable = [&](int64_t steps) {
    return accountant_.epsilon(with_more(steps)) <= settings_.target.value_or(INFINITY);
  };
  left_ = own.steps - steps_taken;
  if (left_ > 0 && !is_affordable(left_)) {
    const auto counts = std::views::iota(int64_t{1}, left_);
    left_ = static_cast<int64_t>(std::ranges::partition_point(counts, is_affordable) - counts.begin());
  }
  final_ = accountant_.bound(with_more(left_));
  if (left_ == 0 && steps_taken == 0) {
    throw InputError(
        "{} counts {} with ε = {:.4g}, and one more would pass privacy.epsilon, {}. Nothing resets it; "
        "raise the target, or {}",
        path_.string(), counted(steps_spent(), "step"), final_.epsilon, settings_.target.value_or(0),
        kElsewhere);
  }
}

void Ledger::read_history() {
  in_json_file(path_, [&] {
    if (report_.at("unit") != settings_.unit_name())
      throw InputError("it counts privacy for each {}, and this run would for each {}; {}",
                       report_.at("unit").get<std::string>(), settings_.unit_name(), kElsewhere);
    if (report_.at("private") == settings_.insecure_seed.has_value())
      throw InputError("runs with and without privacy.insecure_seed cannot share it; {}", kElsewhere);
    history_ = parse_history(report_.at("history"));
  });
}

std::vector<GaussianSteps> Ledger::with_more(int64_t steps) const {
  std::vector<GaussianSteps> history = history_;
  history.back().steps += steps;
  return history;
}

std::optional<double> Ledger::final_total() {
  return total_epsilon(accountant_, earlier_, settings_.unit_name(), with_more(left_), final_.epsilon);
}

double Ledger::spend(int64_t steps) {
  if (left_ < steps) throw RunError("the privacy budget is spent");
  // The file was first read before the folder was locked.
  if (!std::exchange(has_written_, true) && read_report(path_) != report_)
    throw InputError("another process has just written to {}; run the command again", path_.string());
  if (steps_ahead_ < steps) {
    constexpr int64_t kExactSteps = 200;
    steps_ahead_ = std::clamp(1 + steps_spent() / kExactSteps, steps, left_);
    ahead_ = steps_ahead_ == left_ ? final_ : accountant_.bound(with_more(steps_ahead_));
    total_ahead_ =
        total_epsilon(accountant_, earlier_, settings_.unit_name(), with_more(steps_ahead_), ahead_.epsilon);
  }
  steps_ahead_ -= steps;
  left_ -= steps;
  history_.back().steps += steps;

  report_ = {{"format_version", kLedgerFormat},
             {"private", !settings_.insecure_seed},
             {"epsilon", ahead_.epsilon},
             {"total_epsilon", total_ahead_ ? Json(*total_ahead_) : Json()},
             {"delta", settings_.delta},
             {"target_epsilon", settings_.target ? Json(*settings_.target) : Json()},
             {"noise_multiplier", settings_.spending.noise_multiplier},
             {"sample_rate", settings_.spending.sample_rate},
             {"steps", steps_spent()},
             {"unit", settings_.unit_name()},
             {"units", settings_.units},
             {"per_sample_max_grad_norm", settings_.clip_norm},
             {"accountant", ahead_.method},
             {"history", history_json(history_)},
             {"id", id_},
             {"earlier_runs", earlier_.json()}};
  write_file_atomically(path_, dump_checksummed_json(report_));
  return ahead_.epsilon;
}

}  // namespace prefopt
