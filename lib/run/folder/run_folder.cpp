#include "run/folder/run_folder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/json/json.h"
#include "base/os/text_file.h"
#include "config/batch_size.h"
#include "config/objectives.h"
#include "config/options/config_file.h"
#include "config/options/online_types.h"
#include "config/options/yaml_file.h"
#include "report/run_files.h"
#include "run/folder/continuation.h"
#include "train/privacy/ledger.h"

namespace prefopt {
namespace {

using namespace run_files;

constexpr const char* kLock = ".lock";
constexpr const char* kJob = ".job";  ///< the id of the job that last overwrote the folder
constexpr const char* kPartialModel = "model.partial";

/// The only entries of a run's folder that are ever removed, besides optional_results(). The summary is
/// removed first, so that a half-cleared folder is never taken for a finished one.
constexpr auto kResults =
    std::to_array<std::string_view>({kSummary, kCheckpoints, kMetrics, kModel, kAdapter, kPartialModel,
                                     kReport, kTensorBoard, kConversations, kBasePath});

/// The entries that only some runs write. In any other run's folder, these names are the user's.
std::vector<std::string_view> optional_results(const Config& config) {
  std::vector<std::string_view> names;
  if (config.keeps_best()) names = {kBest, kNextBest};
  if (config.is_online()) names.emplace_back(has_rounds(config) ? kRounds : kRollouts);
  return names;
}

/// Whether a stopped run may go on with the judges of `now`. A round only ranks its own answers, so any judge
/// will do. GRPO and RLOO compare rewards between steps, so there only a command or an endpoint's address may
/// change.
bool can_replace_judges(const Config& earlier, const Config& now) {
  const auto without_addresses = [](std::vector<JudgeConfig> judges) {
    for (JudgeConfig& judge : judges) {
      if (judge.command) judge.command.emplace();
      if (judge.url) judge.url.emplace();
      judge.parallel.reset();
      judge.timeout_seconds.reset();
    }
    return judges_type().write(judges);
  };
  return earlier.is_online() && now.is_online() &&
         (has_rounds(earlier) ||
          without_addresses(earlier.online.judge) == without_addresses(now.online.judge));
}

/// The optional entries of the run that a folder holds.
std::vector<std::string_view> optional_results(const fs::path& folder) {
  try {
    if (is_run_folder(folder)) return optional_results(load_config(folder / kConfig));
  } catch (const InputError&) {
    return {};
  }
  return {};
}

/// All the entries that belong to the run in a folder, with the summary first.
std::vector<std::string_view> all_results(const fs::path& folder) {
  std::vector<std::string_view> names(kResults.begin(), kResults.end());
  std::ranges::copy(optional_results(folder), std::back_inserter(names));
  return names;
}

void refuse_to_replace(const fs::path& path) {
  if (!fs::exists(fs::symlink_status(path))) return;
  throw InputError("output.dir: {} is not from a prefopt run, and is never replaced; choose another folder",
                   path.string());
}

/// Refuses a folder that holds no run, if a run would replace something in it.
void refuse_results_in(const fs::path& folder, bool has_checkpoints) {
  std::vector<std::string_view> names{kConfig, kReplaced};
  std::ranges::copy(kResults, std::back_inserter(names));
  for (const std::string_view name : names) {
    if (name != kCheckpoints || has_checkpoints) refuse_to_replace(folder / name);
  }
}

bool is_within(const fs::path& path, const fs::path& folder) {
  const fs::path inner = fs::weakly_canonical(fs::absolute(path));
  const fs::path outer = fs::weakly_canonical(fs::absolute(folder));
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

int64_t bytes_under(const fs::path& folder) {
  int64_t bytes = 0;
  if (!fs::is_directory(fs::symlink_status(folder))) return bytes;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (fs::is_regular_file(entry.symlink_status())) bytes += static_cast<int64_t>(entry.file_size());
  }
  return bytes;
}

}  // namespace

RunFolder::RunFolder(const Config& config, Group& group)
    : config_(config),
      group_(group),
      path_(expand_home(config.output.dir)),
      checkpoints_(path_ / kCheckpoints) {
  try {
    if (group.leads()) {
      had_lock_file_ = fs::exists(path_ / kLock);
      state_ = examine();
    }
    if (group.leads() && !is_finished()) {
      if (const std::string cause = why_unwritable(path_); !cause.empty()) unwritable(cause);
      refuse_inputs_inside();
      refuse_users_entries();
      if (!config.privacy.is_enabled() && fs::exists(ledger_path())) {
        throw InputError(
            "{} has the ledger of a private run, which is never reset, and this run is not private; choose "
            "another output.dir",
            path_.string());
      }
      if (state_ != State::empty || had_lock_file_) lock();
    }
  } catch (const fs::filesystem_error& error) {
    unwritable(error.code().message());
  }
  state_ = group.broadcast(state_);
}

RunFolder::State RunFolder::examine() const {
  // A config alone does not make this a run's folder. It also needs a lock file or a checkpoint.
  const bool has_checkpoints = !checkpoints_.steps().empty();
  if (!(had_lock_file_ || has_checkpoints) || !is_run_folder(path_)) {
    refuse_results_in(path_, has_checkpoints);
    return State::empty;
  }
  // A scheduler that starts a job again repeats its command, which must not wipe what the job has done.
  const bool is_ended = fs::exists(path_ / kSummary);
  const bool overwrites = config_.output.overwrite;
  const World& world = group_.world();
  const bool is_same_job =
      world.is_restart && fs::exists(path_ / kJob) && read_text(path_ / kJob, 1024) == world.job_id + "\n";
  if (overwrites && !is_same_job) return State::replaced;
  constexpr std::string_view kAdvice =
      "choose another output.dir, or set output.overwrite=true to replace it";
  const Json summary = is_ended ? read_json_object(path_ / kSummary) : Json::object();
  // If there is a checkpoint, the resume compares the effective batch size with the checkpoint's.
  const int64_t accepted_size = has_checkpoints && !is_ended
                                    ? effective_batch_size(config_.training, group_.size())
                                    : member_or<int64_t>(summary, "effective_batch_size", 0);
  std::vector<Difference> differences;
  try {
    Config earlier = load_config(path_ / kConfig);
    // A judge or a tools' server that failed must be replaceable, or the run would be lost.
    if (!is_ended && can_replace_judges(earlier, config_)) earlier.online.judge = config_.online.judge;
    if (!is_ended && earlier.online.tools && config_.online.tools)
      earlier.online.tools = config_.online.tools;
    differences = result_differences(earlier, config_, group_.size(), accepted_size);
  } catch (const InputError& error) {
    if (overwrites) return State::replaced;
    throw InputError("{} holds a run whose config cannot be read ({}); {}", path_.string(), error.what(),
                     kAdvice);
  }
  if (!differences.empty()) {
    if (overwrites) return State::replaced;
    const std::string further =
        is_ended ? command_to_train_further(path_, config_, differences, summary) : "";
    throw InputError("{} holds a run with other settings: {}; {}{}", path_.string(),
                     fmt::join(differences, ", "), kAdvice, further.empty() ? "" : ". " + further);
  }
  if (!is_ended) return State::unfinished;
  if (member(summary, "config_sha256") != sha256_of_file(path_ / kConfig)) {
    throw InputError("{} holds a finished run whose {} was edited afterwards; {}", path_.string(), kConfig,
                     kAdvice);
  }
  return State::finished;
}

void RunFolder::refuse_users_entries() const {
  const std::vector<std::string_view> earlier = optional_results(path_);
  for (const std::string_view name : optional_results(config_)) {
    if (std::ranges::count(earlier, name) == 0) refuse_to_replace(path_ / name);
  }
}

void RunFolder::refuse_inputs_inside() const {
  const ModelConfig& model = config_.model;
  std::vector<std::string> inputs{model.path};
  for (const auto& name :
       {model.tokenizer, model.chat_template, model.adapter, model.other(), model.teacher_system})
    inputs.push_back(name.value_or(model.path));
  for (const auto* sources : {&config_.data.train, &config_.data.eval}) {
    for (const Source& source : *sources) inputs.push_back(source.path);
  }
  for (const JudgeConfig& judge : config_.online.judge) {
    if (!judge.url) inputs.push_back(judge.model.value_or(model.path));
  }
  std::vector<std::string_view> removed = all_results(path_);
  removed.emplace_back(kReplaced);
  for (const std::string& input : inputs) {
    const fs::path path = expand_home(input);
    std::error_code unreadable;
    if (!fs::exists(path, unreadable)) continue;
    if (std::ranges::any_of(removed, [&](std::string_view name) { return is_within(path, path_ / name); })) {
      throw InputError("this run reads {}, which writing to {} would delete; choose another output.dir",
                       input, path_.string());
    }
  }
}

void RunFolder::check_space(int64_t bytes_needed) const {
  // A finished run's model stays until the new one is whole.
  const int64_t earlier = fs::exists(path_ / kSummary)
                              ? 0
                              : bytes_under(path_ / kModel) + bytes_under(path_ / kAdapter) +
                                    (config_.keeps_best() ? bytes_under(path_ / kBest) : 0);
  const auto available =
      static_cast<int64_t>(fs::space(path_).available) + earlier + bytes_under(partial_result_path());
  if (available < bytes_needed) {
    unwritable(fmt::format("the model takes {}{}, and {} is free", format_bytes(bytes_needed),
                           !config_.output.dtype ? " in fp32, which output.dtype=auto may choose" : "",
                           format_bytes(available)));
  }
}

void RunFolder::lock() {
  if (lock_) return;
  try {
    lock_.emplace(path_ / kLock, File::Mode::append);
  } catch (const RunError& error) {
    unwritable(error.what());
  }
  if (!lock_->try_lock())
    throw InputError("another run is writing to {}; wait for it, or choose another output.dir",
                     path_.string());
}

void RunFolder::unwritable(std::string_view cause) const {
  throw InputError("output.dir: cannot write to {} ({}); choose another folder", path_.string(), cause);
}

void RunFolder::set_aside_finished_run() const {
  const fs::path aside = path_ / kReplaced;
  // The config is copied last, so a folder without it was left by a process that died during the move.
  const bool is_half_moved = fs::exists(aside) && !fs::exists(aside / kConfig);
  if (!fs::exists(path_ / kSummary) && !is_half_moved) return;
  if (!is_half_moved) fs::remove_all(aside);
  fs::create_directories(aside);
  for (const std::string_view name : all_results(path_)) {
    if (name != kCheckpoints && fs::exists(fs::symlink_status(path_ / name)))
      fs::rename(path_ / name, aside / name);
  }
  write_file_atomically(aside / kConfig, read_text(path_ / kConfig, kMaxConfigBytes));
  notice(fmt::format("the earlier run is kept in {} until this one has finished", aside.string()));
}

void RunFolder::forget_replaced_run() const {
  std::error_code ignored;
  fs::remove_all(path_ / kReplaced, ignored);
}

void RunFolder::take(int64_t bytes_needed) {
  if (lock_ && !lock_->is_at_its_path())
    throw InputError("{} was removed or replaced while this run was loading; run the command again",
                     path_.string());
  fs::create_directories(path_);
  had_lock_file_ = fs::exists(path_ / kLock);
  const bool was_locked = lock_.has_value();
  lock();
  // Another run may have come and gone while this one was loading.
  if (const State now = examine(); !was_locked && now != state_ && now != State::replaced)
    throw InputError("another process has just written to {}; run the command again", path_.string());
  check_space(bytes_needed);
  if (state_ == State::unfinished && !resumed_step_)
    notice(
        fmt::format("{} holds an unfinished attempt with no checkpoint; starting it again", path_.string()));
  set_aside_finished_run();
  for (const std::string_view name : kResults) {
    if (name == kCheckpoints) {
      resumed_step_ ? checkpoints_.rewind_to(*resumed_step_) : checkpoints_.clear();
    } else if (name != kMetrics || !resumed_step_) {
      fs::remove_all(path_ / name);
    }
  }
  for (const std::string_view name :
       resumed_step_ ? std::vector<std::string_view>() : optional_results(path_))
    fs::remove_all(path_ / name);
  if (state_ != State::unfinished) fs::remove(path_ / kTracker);
  if (state_ == State::replaced) fs::remove(path_ / kTrial);
  for (const char* name : {kConfig, kSummary, kMetrics, kReport, kLedger, kJob, kTracker})
    remove_partials(path_ / name);
  // The format tells which defaults the run began with. A judge's arguments may hold a key.
  write_file_atomically(
      path_ / kConfig,
      resolved_yaml(config_, state_ == State::unfinished ? format_of_config(path_ / kConfig) : kConfigFormat),
      config_.is_online() ? Readers::owner : Readers::anyone);
  directory_.emplace(path_, File::Mode::read);
  if (const std::string& job = group_.world().job_id; config_.output.overwrite && !job.empty())
    write_file_atomically(path_ / kJob, job + "\n");
}

bool RunFolder::is_own() const {
  std::error_code unreadable;
  // A cleaner of stale locks may have removed the lock. That matters only if another run made a new one.
  return directory_ && directory_->is_at_its_path() && fs::exists(path_ / kConfig, unreadable) &&
         ((lock_ && lock_->is_at_its_path()) || !fs::exists(path_ / kLock, unreadable));
}

void RunFolder::require_own() const {
  if (!directory_ || is_own()) return;
  throw RunError(
      "output.dir: {} was removed or moved during the run, which stops here and writes nothing more; if it "
      "was moved, name its new place in output.dir to resume from its last checkpoint",
      path_.string());
}

void RunFolder::require_shared() const {
  // A network file system may take some seconds to show another machine's file.
  const Stopwatch stopwatch;
  for (std::error_code unreadable; !fs::exists(path_ / kConfig, unreadable);) {
    if (stopwatch.seconds() > std::min(60.0, config_.distributed.timeout_seconds / 2)) {
      throw InputError(
          "output.dir: {} on {} is not the folder that rank 0 writes to; choose one that all machines share",
          path_.string(), host_name());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void RunFolder::claim(int64_t bytes_needed) {
  const bool is_first = !std::exchange(claimed_, true);
  try {
    if (group_.leads() && is_first) take(bytes_needed);
    if (group_.leads() && !is_first && is_own() && bytes_needed > 0) check_space(bytes_needed);
  } catch (const fs::filesystem_error& error) {
    unwritable(error.code().message());
  } catch (const RunError& error) {
    unwritable(error.what());
  }
  if (!is_first) return;
  group_.barrier_without_timeout();
  require_shared();
  group_.barrier();
}

void RunFolder::warn_of_space(int64_t result_bytes, int64_t checkpoint_bytes) const {
  if (!group_.leads()) return;
  const int64_t count = config_.output.keep_checkpoints + 1;
  const auto available = static_cast<int64_t>(fs::space(path_).available) + bytes_under(path_ / kCheckpoints);
  if ((available - result_bytes) / count >= checkpoint_bytes) return;
  warn(fmt::format(
      "a checkpoint takes {}, and {} exist while one is written, but {} has {} free; make room, or lower "
      "output.keep_checkpoints",
      format_bytes(checkpoint_bytes), count, path_.string(), format_bytes(available)));
}

void RunFolder::sync_metrics() const {
  if (group_.leads() && fs::exists(path_ / kMetrics)) File(path_ / kMetrics, File::Mode::append).sync();
}

fs::path RunFolder::ledger_path() const { return path_ / kLedger; }
fs::path RunFolder::result_path() const { return path_ / (config_.trains_adapter() ? kAdapter : kModel); }
fs::path RunFolder::partial_result_path() const { return path_ / kPartialModel; }

}  // namespace prefopt
