#include "commands/sweep/worker.h"

#include <algorithm>
#include <thread>

#include "base/console/progress.h"
#include "base/os/machine.h"
#include "config/objectives.h"
#include "report/run_files.h"
#include "run/train.h"

namespace prefopt {

std::vector<RunRecord> read_begun_runs(const Grid& grid) {
  std::vector<RunRecord> runs;
  for (const GridPoint& point : grid.points) {
    if (is_run_folder(expand_home(point.config.output.dir)))
      runs.push_back(RunRecord::read(point.config.output.dir));
  }
  return runs;
}

std::vector<SweepWorker::Open> SweepWorker::open_runs() const {
  using enum Ranking::Status;
  const std::vector<RunRecord> runs = read_begun_runs(grid_);
  const Ranking ranking(runs);
  std::vector<Open> open;
  for (size_t point = 0; point < grid_.points.size(); ++point) {
    if (ended_.contains(point)) continue;
    const auto entry = std::ranges::find(ranking.entries(), grid_.points[point].name,
                                         [](const Ranking::Entry& each) { return each.run->name; });
    if (entry == ranking.entries().end()) {
      open.push_back({0, point});
      continue;
    }
    // A finished run comes first, since taking it only checks that its inputs are as they were.
    const size_t rungs = entry->run->is_finished() ? 0 : entry->run->trial.rungs.size();
    if (!stops_early_ || rungs == 0 || (entry->status != lost && entry->status != collapsed))
      open.push_back({rungs, point});
  }
  std::ranges::sort(open);
  return open;
}

std::optional<File> SweepWorker::lock(size_t point) const {
  const fs::path locks = expand_home(grid_.folder) / ".locks";
  fs::create_directories(locks);
  File file(locks / grid_.points[point].name, File::Mode::append);
  return file.try_lock() ? std::optional(std::move(file)) : std::nullopt;
}

int64_t SweepWorker::claim() {
  lock_.reset();
  // Another worker may hold a lock for a moment, only to see whether its run is free.
  for (const int milliseconds : {0, 50}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    for (const Open& run : open_runs()) {
      if (auto file = lock(run.point)) {
        lock_.emplace(std::move(*file));
        return static_cast<int64_t>(run.point);
      }
    }
  }
  return -1;
}

bool SweepWorker::goes_on(size_t point, int rung, const Json& metrics) const {
  const Config& config = grid_.points[point].config;
  const fs::path folder = expand_home(config.output.dir);
  TrialRecord record{TrialRecord::read(folder).rungs, ""};
  record.rungs.resize(rung, metrics);
  record.rungs.push_back(metrics);
  record.write(folder);
  const std::vector<Open> open = open_runs();
  if (std::ranges::count(open, point, &Open::point) == 0) return false;
  const auto is_waiting = [&](const Open& other) {
    return other.rungs < record.rungs.size() && lock(other.point);
  };
  return !config.trains_adapter() || std::ranges::none_of(open, is_waiting);
}

void SweepWorker::train_point(size_t point) {
  const auto& [name, settings, config] = grid_.points[point];
  const fs::path folder = expand_home(config.output.dir);
  notice(fmt::format("\nrun {} of {}: {}", point + 1, grid_.points.size(), name));
  Trial trial{shared_, grid_.workers};
  // A round's steps are not known ahead, so it has no rungs.
  if (stops_early_ && !has_rounds(config))
    trial.goes_on = [&](int rung, const Json& metrics) {
      return group_.broadcast(group_.leads() && goes_on(point, rung, metrics));
    };
  reset_peak_memory();
  gpu::reset_peak();
  try {
    train(config, group_, false, &trial);
  } catch (const Paused&) {
    return;
  } catch (const RunError& error) {
    // One rank's failure ends all of them.
    if (group_.size() > 1 || !is_run_folder(folder)) throw;
    warn_unrecorded(fmt::format("{} failed, and the sweep goes on: {}", name, error.what()));
    TrialRecord{TrialRecord::read(folder).rungs, error.what()}.write(folder);
  }
  ended_.insert(point);
}

bool SweepWorker::work() {
  for (;;) {
    if (std::ranges::max(group_.all_gather(stop_requested() ? 1 : 0)) > 0)
      throw Stopped("stopped on request; the same command resumes the sweep");
    const int64_t point = group_.broadcast(group_.leads() ? claim() : -1);
    if (point < 0) return group_.leads() && !open_runs().empty();
    train_point(point);
  }
}

}  // namespace prefopt
