#include "train/dist/watchdog.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <future>

#include "base/console/stop.h"
#include "base/stopwatch.h"

namespace prefopt {
namespace {

using Seconds = std::chrono::duration<double>;
using namespace std::chrono_literals;

constexpr const char* kFailure = "failure";
constexpr const char* kDone = "done";
constexpr const char* kLeft = "left";
constexpr const char* kStopRequest = "stop";
constexpr const char* kResume = "the same command resumes from the last checkpoint";
/// A live rank beats at least once in this many ticks.
constexpr int kTicksToListen = 4;
/// The ticks that a failing rank waits, so that even ranks that are looking for a culprit see its failure.
constexpr int kTicksToLeave = kTicksToListen + 3;

std::string name_ranks(std::span<const int> ranks) {
  constexpr size_t kMostNamed = 16;
  return fmt::format("rank{} {}{}", ranks.size() > 1 ? "s" : "",
                     fmt::join(ranks.first(std::min(ranks.size(), kMostNamed)), ", "),
                     ranks.size() > kMostNamed ? ", ..." : "");
}

}  // namespace

Watchdog::Watchdog(World world, c10::intrusive_ptr<c10d::Store> store, double timeout_seconds,
                   std::function<void()> abort, std::function<std::optional<Failure>()> find_error)
    : world_(std::move(world)),
      store_(std::move(store)),
      timeout_(timeout_seconds),
      tick_(std::min(0.2, timeout_seconds / 50)),
      limit_(timeout_ - (kTicksToListen + kTicksToLeave + 3) * tick_),
      abort_(std::move(abort)),
      find_error_(std::move(find_error)),
      heartbeat_([this] { run_heartbeat(); }),
      store_watcher_([this] { watch_store(); }) {}

Watchdog::~Watchdog() {
  if (!finished_) fail({kFailed, "a rank left before the others had finished"});
}

void Watchdog::fail(Failure failure, bool blames_peer) {
  {
    const std::lock_guard lock(mutex_);
    report_ = Report{std::move(failure), blames_peer};
  }
  wake_up_.notify_all();
  while (true) ::pause();
}

void Watchdog::finish() {
  begin_collective();
  finishing_ = true;
  wake_up_.notify_all();
  heartbeat_.join();
  store_watcher_.join();
}

double Watchdog::pause() {
  const Stopwatch stopwatch;
  std::unique_lock lock(mutex_);
  wake_up_.wait_for(lock, Seconds(finishing_ ? tick_ / 10 : tick_));
  return std::min(stopwatch.seconds(), 10 * tick_);
}

void Watchdog::watch_store() {
  double unanswered = 0;
  for (int64_t seen = -1; !finished_;) {
    const double passed = pause();
    unanswered = std::exchange(seen, beats_.load()) == beats_ ? unanswered + passed : 0;
    if (unanswered > limit_) exit_without_store();
  }
}

void Watchdog::run_heartbeat() {
  try {
    watch();
    leave_store();
    finished_ = true;
  } catch (const std::exception&) {
    exit_without_store();
  }
}

void Watchdog::watch() {
  double silent = 0;
  double waited = 0;
  int64_t heard = -1;
  int64_t begun = 0;
  for (int64_t increment = 1; !finishing_ || store_->add(kDone, std::exchange(increment, 0)) < world_.size;) {
    const Stopwatch stopwatch;
    beat();
    std::unique_lock lock(mutex_);
    std::optional<Report> report = report_;
    lock.unlock();
    if (const std::optional<Failure> error = report || finishing_ ? std::nullopt : find_error_())
      report = {*error, true};
    if (store_->check({kFailure})) end_all({});
    if (report) {
      const std::string culprits = report->blames_peer ? find_culprits(false) : "";
      end_all(culprits.empty() ? report->failure : Failure{kFailed, culprits});
    }
    if (ends_on_stop_ && stop_requested()) end_all({kStopped, std::string(kStoppedEarly)});
    if (!ends_on_stop_) share_stop_request();
    if (std::max(silent, waited) > limit_) end_all({kFailed, find_culprits(true)});

    const int64_t latest = beat_of((world_.rank + 1) % world_.size).count;
    pause();
    const double passed = std::min(stopwatch.seconds(), 10 * tick_);
    silent = std::exchange(heard, latest) == latest ? silent + passed : 0;
    waited = std::exchange(begun, begun_.load()) == begun_ && begun > ended_ && !timeout_suspended_
                 ? waited + passed
                 : 0;
  }
}

void Watchdog::share_stop_request() {
  // A rank that works alone, as rank 0 does with a judge, must also learn of the waiting ranks' signals.
  if (stop_requested()) {
    store_->set(kStopRequest, "1");
  } else if (store_->check({kStopRequest})) {
    request_stop();
  }
}

void Watchdog::beat() {
  store_->set(fmt::format("beat/{}", world_.rank), fmt::format("{} {}", ++beats_, begun_.load()));
}

Watchdog::Beat Watchdog::beat_of(int rank) {
  Beat beat;
  const std::string key = fmt::format("beat/{}", rank);
  if (store_->check({key})) std::istringstream(store_->get_to_str(key)) >> beat.count >> beat.begun;
  return beat;
}

std::string Watchdog::find_culprits(bool timed_out) {
  std::vector<Beat> earlier;
  for (int rank = 0; rank < world_.size; ++rank) earlier.push_back(beat_of(rank));
  for (int tick = 0; tick < kTicksToListen; ++tick) {
    std::this_thread::sleep_for(Seconds(tick_));
    beat();
  }
  std::vector<int> absent, gone, behind;
  for (int rank = 0; rank < world_.size; ++rank) {
    const Beat now = beat_of(rank);
    if (now.count == earlier[rank].count) (now.count < 0 ? absent : gone).push_back(rank);
    if (now.begun < begun_) behind.push_back(rank);
  }
  if (!gone.empty())
    return fmt::format("{} died or stalled, so every rank stops; {}", name_ranks(gone), kResume);
  if (!timed_out) return "";
  const std::string timeout = fmt::format("distributed.timeout_seconds ({})", timeout_);
  if (!absent.empty()) {
    return fmt::format("{} of the {} that {} announced did not join at {}:{} within {}", name_ranks(absent),
                       world_.size, world_.launcher, world_.host, world_.port, timeout);
  }
  if (behind.empty())
    return fmt::format(
        "a collective did not finish within {}, though every rank began it; check the network and the GPUs; "
        "{}",
        timeout, kResume);
  return fmt::format(
      "{} stalled, and kept the others waiting for {}; raise that if the work is only slow; {}",
      name_ranks(behind), timeout, kResume);
}

void Watchdog::end_all(const Failure& ours) {
  const std::string offered = fmt::format("{} {} {}", ours.status, world_.rank, ours.message);
  std::istringstream first(store_->compareSet(kFailure, "", offered));
  Failure failure{};
  int reporter = 0;
  first >> failure.status >> reporter >> std::ws;
  std::getline(first, failure.message, '\0');
  if (reporter != 0 && failure.status != kStopped)
    failure.message += fmt::format(" (reported by rank {})", reporter);
  // Supervised ranks share one terminal, so only one of them shows the failure.
  const std::lock_guard lock(exiting_);
  if (!world_.is_supervised() || world_.rank == (failure.status == kStopped ? 0 : reporter)) failure.show();
  // Clean up in another thread, so that neither the store nor the backend can block the exit.
  std::promise<void> cleaned_up;
  std::thread([&] {
    try {
      leave_store();
      abort_();
    } catch (const std::exception&) {
      ::_exit(failure.status);
    }
    cleaned_up.set_value();
  }).detach();
  cleaned_up.get_future().wait_for(Seconds(kTicksToLeave * tick_));
  ::_exit(failure.status);
}

void Watchdog::leave_store() {
  const Stopwatch stopwatch;
  for (int64_t left = store_->add(kLeft, 1);
       world_.hosts_store && left < world_.size && stopwatch.seconds() < limit_ / 2;) {
    std::this_thread::sleep_for(5ms);
    left = store_->add(kLeft, 0);
  }
}

void Watchdog::exit_without_store() {
  const std::scoped_lock lock(exiting_, mutex_);
  const Failure failure =
      report_ && !report_->blames_peer
          ? report_->failure
          : Failure{kFailed,
                    fmt::format("rank 0, or the store at {}:{}, died or stalled, so rank {} stops; {}",
                                world_.host, world_.port, world_.rank, kResume)};
  failure.show();
  ::_exit(failure.status);
}

}  // namespace prefopt
