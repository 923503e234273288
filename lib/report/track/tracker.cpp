#include "report/track/tracker.h"

#include <condition_variable>

#include "base/console/progress.h"
#include "report/disclosure.h"

namespace prefopt {

Tracker::Tracker(const Config& config, const fs::path& folder)
    : url_(config.output.mlflow.value_or("")),
      waits_for_the_end_(!Disclosure(config.privacy).allows_times()),
      run_(config, folder, [this] { return std::chrono::steady_clock::now() > deadline_.load(); }) {}

std::string Tracker::try_to_update(RunStatus status) {
  try {
    run_.update(status);
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

void Tracker::start() {
  has_started_ = true;
  if (!waits_for_the_end_) thread_ = std::jthread([this](const std::stop_token& stop) { follow(stop); });
}

void Tracker::follow(const std::stop_token& stop) {
  constexpr std::chrono::seconds kInterval(2), kLongestInterval(60);
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::chrono::seconds interval = kInterval;
  for (bool has_warned = false; !stop.stop_requested();) {
    const std::string failure = try_to_update(RunStatus::running);
    if (!failure.empty() && !stop.stop_requested() && !std::exchange(has_warned, true))
      warn_unrecorded(
          fmt::format("cannot send to MLflow at {} ({}); the run goes on, and keeps trying", url_, failure));
    interval = failure.empty() ? kInterval : std::min(2 * interval, kLongestInterval);
    std::unique_lock lock(mutex);
    stopped.wait_for(lock, stop, interval, [] { return false; });
  }
}

void Tracker::finish(RunStatus status) {
  constexpr std::chrono::seconds kPatience(10);
  if (!has_started_ || (waits_for_the_end_ && status != RunStatus::finished)) return;
  deadline_ = std::chrono::steady_clock::now() + kPatience;
  thread_ = {};
  if (const std::string failure = try_to_update(status); !failure.empty())
    warn_unrecorded(
        fmt::format("MLflow at {} lacks a part of this run ({}); the same command sends it", url_, failure));
}

void Tracker::catch_up() {
  const Waiting waiting("sending the run to MLflow");
  if (const std::string failure = try_to_update(RunStatus::finished); !failure.empty())
    warn_unrecorded(
        fmt::format("cannot send to MLflow at {} ({}); the same command tries again", url_, failure));
}

}  // namespace prefopt
