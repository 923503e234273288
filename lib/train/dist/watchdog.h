#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "train/dist/failure.h"
#include "train/dist/world.h"

namespace prefopt {

/// Ends this process when any rank fails, dies or stalls, with that rank's message and status.
///
/// A rank's main thread may be stuck in a collective or on a GPU, where nothing can be thrown. So a thread
/// keeps a heartbeat in the store, listens to the next rank's, and times the collectives. The first failure
/// goes into the store, where all find it. A second thread ends the process if the store stops answering.
/// Time in which the whole job was suspended does not count.
class Watchdog {
 public:
  /// `store` is a connection that nothing else uses. `abort` gets a short time to run before the process
  /// ends. `find_error` is polled for a backend failure that no call has thrown.
  Watchdog(World world, c10::intrusive_ptr<c10d::Store> store, double timeout_seconds,
           std::function<void()> abort, std::function<std::optional<Failure>()> find_error);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// Starts the timeout anew. It runs until end_collectives().
  void begin_collective() { ++begun_; }
  void end_collectives() { ended_ = begun_.load(); }
  /// Turns the collectives' timeout off or on. While it is off, only a stopped heartbeat is a failure.
  void suspend_timeout(bool suspended) { timeout_suspended_ = suspended; }
  /// Leaves requests to stop to the caller. Before this call, a request to any rank ends all ranks at once.
  void leave_stops_to_caller() { ends_on_stop_ = false; }

  /// Ends every rank. With `blames_peer`, first looks for a rank that is gone.
  [[noreturn]] void fail(Failure failure, bool blames_peer = false);
  /// Waits until every rank has called finish(). The rank that hosts the store leaves last.
  void finish();

 private:
  struct Beat {
    int64_t count = -1;  ///< the rank's heartbeats so far; -1 if it has not joined
    int64_t begun = 0;
  };
  struct Report {
    Failure failure;
    bool blames_peer;
  };

  void run_heartbeat();
  void watch_store();
  /// Beats and listens for failures until all ranks have finished.
  void watch();
  /// Sleeps for a tick, or until woken. Returns the seconds slept, capped at ten ticks.
  double pause();
  void beat();
  void share_stop_request();
  Beat beat_of(int rank);
  /// Names the ranks that are gone or, with `timed_out`, behind. Empty if there are none.
  std::string find_culprits(bool timed_out);
  /// Ends this process with the failure that reached the store first, which may be `ours`.
  [[noreturn]] void end_all(const Failure& ours);
  void leave_store();
  [[noreturn]] void exit_without_store();

  World world_;
  c10::intrusive_ptr<c10d::Store> store_;
  double timeout_;
  double tick_;
  double limit_;  ///< the timeout, less the time to find the culprit and tell the other ranks
  std::function<void()> abort_;
  std::function<std::optional<Failure>()> find_error_;

  std::atomic<int64_t> begun_ = 0;
  std::atomic<int64_t> ended_ = 0;
  std::atomic<int64_t> beats_ = 0;
  std::atomic<bool> timeout_suspended_ = false;
  std::atomic<bool> ends_on_stop_ = true;
  std::atomic<bool> finishing_ = false;
  std::atomic<bool> finished_ = false;
  std::mutex mutex_;
  std::condition_variable wake_up_;
  std::optional<Report> report_;  ///< this rank's own failure; guarded by `mutex_`
  std::mutex exiting_;
  std::thread heartbeat_;
  std::thread store_watcher_;
};

}  // namespace prefopt
