#include "report/track/tracked_run.h"

#include <chrono>
#include <fstream>
#include <ranges>

#include "base/crypto/hash.h"
#include "base/json/versioned_json.h"
#include "config/options/options.h"
#include "config/options/yaml_file.h"
#include "report/findings/local_paths.h"
#include "report/run_files.h"
#include "report/run_results.h"

namespace prefopt {
namespace {

constexpr int kTrackerFormat = 1;

/// A metric's name in the characters that every MLflow server accepts.
std::string metric_key(const std::string& name) {
  constexpr size_t kLongestKey = 250;
  const auto is_refused = [](unsigned char c) { return std::isalnum(c) == 0 && c != '/' && c != '-'; };
  // Non-ASCII names would all become underscores, so a digest keeps them apart.
  std::string key;
  for (const auto part : std::views::split(name, '/')) {
    std::string own(part.begin(), part.end());
    if (std::ranges::any_of(own, [](unsigned char c) { return c >= 0x80; }))
      own += "-" + digest_of(own).substr(0, 6);
    key += "/" + own;
  }
  std::ranges::replace_if(key, is_refused, '_');
  return key.substr(std::min<size_t>(key.size(), 1), kLongestKey);
}

/// A line's kind, and its number among the lines of that kind. A resumed run writes some lines again.
std::pair<const char*, int64_t> place_of(const Json& line) {
  if (line.contains("online/round")) return {"round", member_or<int64_t>(line, "online/round", 0)};
  return {is_evaluation(line) ? "evaluation" : "step", member_or<int64_t>(line, "step", 0)};
}

}  // namespace

TrackedRun::TrackedRun(Config config, fs::path folder, std::function<bool()> is_abandoned)
    : config_(std::move(config)),
      folder_(std::move(folder)),
      client_(config_.output.mlflow.value_or(""), std::move(is_abandoned)) {
  remove_secrets(config_.online);
}

void TrackedRun::save() const {
  write_file_atomically(folder_ / run_files::kTracker, dump_checksummed_json(state_));
}

void TrackedRun::update(RunStatus status) {
  namespace chrono = std::chrono;
  time_ = chrono::duration_cast<chrono::milliseconds>(chrono::system_clock::now().time_since_epoch()).count();
  const OutputConfig& output = config_.output;
  const Json place = Json::array({client_.url(), output.mlflow_experiment});
  if (const fs::path path = folder_ / run_files::kTracker; state_.is_null() && fs::exists(path))
    state_ = read_checksummed_json(path, kTrackerFormat);
  if (member(state_, "place") != place) {
    const std::string name = fs::weakly_canonical(folder_ / run_files::kConfig).parent_path().filename();
    const std::string id = client_.create_run(output.mlflow_experiment, name, time_);
    state_ = {{"format_version", kTrackerFormat},        {"place", place},        {"run_id", id},
              {"status", format_as(RunStatus::running)}, {"has_settings", false}, {"sent", Json::object()}};
    save();
  }
  if (state_["has_settings"] != true) send_settings();
  send_metrics();
  if (state_["status"] == format_as(status)) return;
  client_.set_status(state_["run_id"], status, time_);
  state_["status"] = format_as(status);
  save();
}

/// Sends the settings once. MLflow refuses to change a parameter, so a resumed run keeps the first values.
void TrackedRun::send_settings() {
  constexpr size_t kLongestValue = 500;
  Json batch = Json::array();
  for (const Option& option : options()) {
    std::string value = option.write(config_);
    if (value.starts_with('"')) value = parse_yaml(value).Scalar();
    batch.push_back({{"key", option.key}, {"value", value.substr(0, kLongestValue)}});
    if (batch.size() == MlflowClient::kMostParams || &option == &options().back())
      client_.log_batch(state_["run_id"], "params", std::exchange(batch, Json::array()));
  }
  state_["has_settings"] = true;
  save();
}

void TrackedRun::send_metrics() {
  std::ifstream file(folder_ / run_files::kMetrics, std::ios::binary);
  file.seekg(read_bytes_);
  Json sent = state_["sent"], batch = Json::array();
  int64_t bytes = read_bytes_;
  const auto send_batch = [&] {
    for (auto first = batch.begin(); first != batch.end();) {
      const auto last = first + std::min<ptrdiff_t>(MlflowClient::kMostMetrics, batch.end() - first);
      client_.log_batch(state_["run_id"], "metrics", Json(std::exchange(first, last), last));
    }
    batch.clear();
    read_bytes_ = bytes;
    if (std::exchange(state_["sent"], sent) != sent) save();
  };
  // A line without its newline is still being written.
  for (std::string text; std::getline(file, text) && !file.eof();) {
    bytes += std::ssize(text) + 1;
    const Json line = Json::parse(text, nullptr, false);
    if (!member(line, "step").is_number_integer()) continue;
    const auto [kind, number] = place_of(line);
    if (number <= member_or<int64_t>(sent, kind, -1)) continue;
    sent[kind] = number;
    for (const auto& [name, value] : line.items()) {
      if (name != "step" && value.is_number())
        batch.push_back(
            {{"key", metric_key(name)}, {"value", value}, {"step", line["step"]}, {"timestamp", time_}});
    }
    if (2 * batch.size() >= MlflowClient::kMostMetrics) send_batch();
  }
  send_batch();
}

}  // namespace prefopt
