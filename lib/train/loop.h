#pragma once

#include <span>

#include "base/json.h"
#include "data/sampler.h"
#include "data/stream.h"
#include "dist/reducer.h"
#include "model/decoder.h"
#include "objective/objective.h"
#include "optim/optimizer.h"
#include "optim/schedule.h"
#include "train/gradient_source.h"
#include "train/memory/fallback.h"
#include "train/run_state.h"

namespace prefopt {

/// What one step did, over all ranks.
struct StepReport {
  /// All of that which depends on the data.
  struct Detail {
    BatchView examples;
    double gradient_norm = 0;  ///< before clipping
    RowCounts rows;
    double imbalance = 0;    ///< by how much the dearest share's cost is above the mean
    int64_t peak_bytes = 0;  ///< of the rank with the most
    double seconds = 0;
    double wait_seconds =
        0;  ///< of those, that a rank spent on average in collectives with nothing else to do
  };

  int64_t step;  ///< from 1
  bool is_last;
  bool is_hopeless = false;  ///< the run fails after it
  bool skipped;              ///< its loss or gradient was not finite, and the weights are as they were
  double epoch;
  double learning_rate;
  Json metrics;                  ///< the GradientSource's
  std::optional<Detail> detail;  ///< absent in a private run
};

/// Logging, evaluation and saving, which are the same for every objective. Every rank calls each.
class Hook {
 public:
  Hook() = default;
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  virtual ~Hook() = default;

  /// Before anything is scored or updated.
  virtual void on_start() {}
  /// Just before the first step, with the reference scored.
  virtual void on_first_step() {}
  virtual void on_step(const StepReport& /*report*/) {}
  /// After the last step, which may have been taken before a resume.
  virtual void on_finish() {}
  /// Before the run fails for want of memory, with the weights as the last step left them.
  virtual void on_out_of_memory() {}
};

/// The parts that the loop is handed.
struct Trainer {
  Group& group;
  StepSampler& sampler;
  const Collator& collator;
  const Decoder& decoder;
  const Objective& objective;
  GradientSource& runner;
  Reducer& reducer;
  Optimizer& optimizer;
  const Schedule& schedule;
  /// Scores the examples before the first step. Null if the objective has no reference, or they are scored.
  const Decoder* reference;
  /// For long passes to call between their rounds. It may throw Stopped.
  std::function<void()> pause = [] {};
  int64_t last_step = schedule.steps;
  /// Then the hooks and the state learn nothing of a step that depends on the data.
  bool hides_data = false;
  /// Without one, a step that runs out of memory fails the run.
  MemoryFallback* fallback = nullptr;
  std::string reference_identity{};  ///< as Scorer::cache_identity
};

/// Trains from `state` to the last step. Three skipped steps in a row, or a run of nothing else,
/// are a RunError. A step that runs out of memory on any rank is done again by all.
void run_loop(const Trainer& trainer, RunState& state, std::span<Hook* const> hooks);

}  // namespace prefopt
