#include "train/privacy/lineage.h"

#include <algorithm>

#include "report/findings/local_paths.h"

namespace prefopt {
namespace {

constexpr size_t kMostEntries = 1000;

}  // namespace

int64_t total_steps(const std::vector<GaussianSteps>& history) {
  int64_t count = 0;
  for (const GaussianSteps& mechanism : history) count += mechanism.steps;
  return count;
}

Lineage::Lineage(const Json& stored) {
  if (stored.size() > kMostEntries) throw InputError("it lists more than the limit of {} runs", kMostEntries);
  for (const Json& run : stored) {
    const auto name = run.at("name").get<std::string>();
    add(run.at("private") == true
            ? Ancestor{name, run.at("id"), run.at("unit"), parse_history(run.at("history"))}
            : Ancestor{name});
  }
}

void Lineage::add(Ancestor run) {
  run.name = published_path(run.name);
  const auto same = std::ranges::find_if(runs_, [&](const Ancestor& known) {
    return known.id == run.id && (run.is_private() || known.name == run.name);
  });
  if (same == runs_.end()) {
    runs_.push_back(std::move(run));
  } else if (total_steps(run.history) > total_steps(same->history)) {
    same->history = run.history;
  }
}

void Lineage::add(const Lineage& other, const std::string& name) {
  for (Ancestor run : other.runs_) {
    if (run.name.empty()) run.name = name;
    add(run);
  }
}

void Lineage::remove(const std::string& id) {
  std::erase_if(runs_, [&](const Ancestor& run) { return run.id == id; });
}

Lineage Lineage::earlier() const {
  Lineage named = *this;
  std::erase_if(named.runs_, [](const Ancestor& run) { return run.name.empty(); });
  return named;
}

std::optional<std::vector<GaussianSteps>> Lineage::history_for(const std::string& unit) const {
  std::vector<GaussianSteps> all;
  for (const Ancestor& run : runs_) {
    if (run.unit != unit) return std::nullopt;
    all.insert(all.end(), run.history.begin(), run.history.end());
  }
  return all;
}

Json Lineage::json() const {
  Json stored = Json::array();
  for (const Ancestor& run : runs_) {
    Json& entry = stored.emplace_back(Json{{"name", run.name}, {"private", run.is_private()}});
    if (run.is_private())
      entry.update(Json{{"id", run.id}, {"unit", run.unit}, {"history", history_json(run.history)}});
  }
  return stored;
}

Json history_json(const std::vector<GaussianSteps>& history) {
  Json stored = Json::array();
  for (const auto& [rate, noise, steps] : history)
    stored.push_back({{"sample_rate", rate}, {"noise_multiplier", noise}, {"steps", steps}});
  return stored;
}

std::vector<GaussianSteps> parse_history(const Json& stored) {
  if (stored.size() > kMostEntries)
    throw InputError("its history has more than the limit of {} entries", kMostEntries);
  std::vector<GaussianSteps> history;
  for (const Json& entry : stored) {
    const auto& [rate, noise, steps] = history.emplace_back(
        GaussianSteps{entry.at("sample_rate"), entry.at("noise_multiplier"), entry.at("steps")});
    if (rate <= 0 || rate > 1 || noise < 0 || noise > 2 * kMostNoise || steps < 0 ||
        steps > 1000 * kLargestCount)
      throw InputError("its history has an impossible entry; restore the file from its source");
  }
  return history;
}

}  // namespace prefopt
