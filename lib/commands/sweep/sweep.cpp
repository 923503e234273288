#include "commands/sweep/sweep.h"

#include <ranges>
#include <thread>

#include "base/console/output_file.h"
#include "base/console/progress.h"
#include "base/os/machine.h"
#include "base/quantities.h"
#include "base/text/unicode.h"
#include "commands/sweep/checks.h"
#include "commands/sweep/worker.h"
#include "model/ops/backend.h"
#include "report/pages/page.h"
#include "report/run_files.h"
#include "train/dist/launch.h"
#include "train/dist/supervisor.h"

namespace prefopt {

namespace {

/// Leaves only one of the visible GPUs to this process. It must come before CUDA starts.
void keep_own_gpu(int local_rank) {
  std::vector<std::string> visible;
  for (const std::string listed = environment("CUDA_VISIBLE_DEVICES").value_or("");
       const auto name : std::views::split(listed, ','))
    visible.emplace_back(name.begin(), name.end());
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread runs yet
  if (visible.empty() && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) return;
  const std::string own = visible.empty() ? std::to_string(local_rank) : visible[local_rank % visible.size()];
  ::setenv("CUDA_VISIBLE_DEVICES", own.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
}

/// Makes this process one of several workers, each with its own GPU or its share of the CPU.
void share_machine(Grid& grid, const World& world) {
  keep_own_gpu(world.local_rank);
  if (world.rank > 0) silence_notices();
  if (world.is_supervised()) grid.workers = world.size;
  for (GridPoint& point : world.is_supervised() ? std::span(grid.points) : std::span<GridPoint>()) {
    TrainingConfig& training = point.config.training;
    training.threads = ops::thread_count(training, world.size);
    if (!ops::Backend::wants_gpu(training))
      training.memory_limit =
          std::min(training.memory_limit.value_or(kUnlimitedBytes), usable_memory_bytes()) / world.size;
  }
}

void print_json(const Grid& grid, const Ranking& ranking, std::ostream& out) {
  for (int64_t place = 1; const auto& [run, status, value] : ranking.entries()) {
    const GridPoint& point = *std::ranges::find(grid.points, run->name, &GridPoint::name);
    out << dump_json({{"rank", place++},
                      {"dir", point.config.output.dir},
                      {"settings", point.settings},
                      {"status", words_of(status).at(static_cast<size_t>(status))},
                      {"steps", run->last_step},
                      {"metric", ranking.metric().empty() ? Json() : Json(ranking.metric())},
                      {"value", value},
                      {"metrics", run->final_evaluation()}})
        << '\n';
  }
}

void print_table(const Ranking& ranking, std::ostream& out) {
  const Table rows = ranking.table();
  // A run's name has its settings.
  const size_t first_figure = 1 + ranking.varied_keys().size();
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows)
    std::ranges::transform(row, widths, widths.begin(), [](const std::string& cell, size_t width) {
      return std::max(cell.size(), width);
    });
  for (const auto& row : rows) {
    std::string line = fmt::format("{:<{}}", row[0], widths[0]);
    for (size_t column = first_figure; column < row.size(); ++column)
      line += fmt::format("  {:<{}}", row[column], widths[column]);
    out << printable(trim_end(line)) << '\n';
  }
  for (const auto& [text, runs] : find_shared_warnings(ranking))
    out << printable(fmt::format("note, on {}{}: {}\n", runs[0],
                                 runs.size() > 1 ? " and " + counted(std::ssize(runs) - 1, "other run") : "",
                                 text));
  if (std::ranges::count(ranking.entries(), Ranking::Status::lost, &Ranking::Entry::status) > 0)
    out << "The stopped runs were clearly behind; --no-early-stop finishes them.\n";
  out << printable(ranking.describe_best()) << '\n';
}

/// Ranks the runs, and writes their page.
void conclude(const Grid& grid, const SweepRequest& request, bool others_train, std::ostream& out) {
  const std::vector<RunRecord> runs = read_begun_runs(grid);
  if (others_train) notice("other processes are still training, and the last of them ranks all the runs");
  if (runs.empty()) return;
  const Ranking ranking(runs);
  const std::string page = fs::path(grid.folder) / run_files::kReport;
  OutputFile(page, kPageSignature)
      .write(report_page(runs), runs.size() == 1 ? Readers::owner : Readers::anyone);
  request.json ? print_json(grid, ranking, out) : print_table(ranking, out);
  request.json ? notice("report: " + page) : static_cast<void>(out << printable("report: " + page) << '\n');
  out << std::flush;
  if (ranking.entries()[0].status == Ranking::Status::failed) throw RunError("every run has failed");
}

}  // namespace

void sweep(const SweepRequest& request, std::ostream& out) {
  Grid grid(request.config, request.assignments);
  const Config first = grid.points[0].config;
  if (const fs::path page = expand_home(grid.folder) / run_files::kReport; fs::exists(page))
    OutputFile{page, kPageSignature};  // NOLINT(bugprone-unused-raii): refuses a file of the user's
  if (first.distributed.processes > 1) {
    if (request.workers)
      throw InputError(
          "--workers cannot be used with distributed.processes, since all ranks train each run together; "
          "remove one");
    run_on_ranks(first.distributed, first.training, [&](Group& group) {
      check_grid(grid, group.size());
      const bool others_train = SweepWorker(grid, group, !request.finishes_all).work();
      if (group.leads()) conclude(grid, request, others_train, out);
    });
    return;
  }

  const World world = detect_world();
  if (world.size > 1) {
    share_machine(grid, world);
  } else if (const int workers = std::min(at_place("--workers",
                                                   [&] {
                                                     return count_local_ranks(
                                                         {.processes = request.workers, .shard = {}},
                                                         first.training);
                                                   }),
                                          static_cast<int>(grid.points.size()));
             workers > 1) {
    grid.workers = workers;
    check_grid(grid, 1);
    supervise_ranks(workers);
  }
  // The process that started the workers has checked that none of them overwrites a run.
  for (GridPoint& point : grid.points) point.config.output.overwrite &= !world.is_supervised();
  check_grid(grid, 1);
  Group alone;
  SweepWorker worker(grid, alone, !request.finishes_all);
  bool others_train = worker.work();
  if (world.rank > 0) return;
  // The first of a launch's workers waits for the others. The tasks of a job array do not wait for each
  // other.
  for (; others_train && world.size > 1; others_train = worker.work())
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  conclude(grid, request, others_train, out);
}

}  // namespace prefopt
