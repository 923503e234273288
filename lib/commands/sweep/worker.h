#pragma once

#include <set>

#include "commands/sweep/grid.h"
#include "report/findings/ranking.h"
#include "run/trial.h"
#include "train/dist/group.h"

namespace prefopt {

/// Reads the runs of the grid that have begun.
std::vector<RunRecord> read_begun_runs(const Grid& grid);

/// Trains a grid's runs one at a time. Any number of workers may share a grid, since each locks the run that
/// it trains.
///
/// It takes the run that has passed the fewest rungs, so that the runs are compared early. An adapter's run
/// gives way at a rung to one that is behind it. A run of all weights does not, since its checkpoints are
/// large.
class SweepWorker {
 public:
  /// All ranks of `group` train each run together.
  SweepWorker(const Grid& grid, Group& group, bool stops_early)
      : grid_(grid), group_(group), stops_early_(stops_early) {}

  /// Trains until no run is left for this worker. Returns whether other workers are still training.
  bool work();

 private:
  /// A run that still needs training.
  struct Open {
    size_t rungs;
    size_t point;
    auto operator<=>(const Open&) const = default;
  };

  /// The open runs, in the order in which they are to be taken.
  [[nodiscard]] std::vector<Open> open_runs() const;
  /// Returns the locked file, or nothing if another worker has that run.
  [[nodiscard]] std::optional<File> lock(size_t point) const;
  /// Locks the next run, and returns its index. It is -1 if none is free.
  int64_t claim();
  void train_point(size_t point);
  /// Records a rung, and decides whether its run goes on now.
  [[nodiscard]] bool goes_on(size_t point, int rung, const Json& metrics) const;

  const Grid& grid_;
  Group& group_;
  bool stops_early_;
  SharedStart shared_;
  std::optional<File> lock_;
  std::set<size_t> ended_;  ///< the runs that this worker has finished, checked or seen fail
};

}  // namespace prefopt
