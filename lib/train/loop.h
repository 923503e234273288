#pragma once

#include <span>

#include "base/json.h"
#include "data/sampler.h"
#include "data/stream.h"
#include "model/decoder.h"
#include "objective/objective.h"
#include "optim/optimizer.h"
#include "optim/schedule.h"
#include "train/step_runner.h"

namespace prefopt {

/// What one step did.
struct StepReport {
  int64_t step;  ///< from 1
  bool is_last;
  bool skipped;  ///< its loss or gradient was not finite, and the weights are as they were
  double epoch;
  double learning_rate;
  double gradient_norm;  ///< before clipping
  Json metrics;          ///< the objective's
  BatchView examples;
  RowCounts rows;
  double seconds;
};

/// Logging, evaluation and saving, which are the same for every objective.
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
  virtual void on_step(const StepReport& report) = 0;
};

/// The parts that the loop is handed.
struct Trainer {
  Sampler& sampler;
  const Collator& collator;
  const Decoder& decoder;
  const Objective& objective;
  StepRunner& runner;
  Optimizer& optimizer;
  const Schedule& schedule;
  /// Scores the examples before the first step. Null if the objective has no reference, or they are scored.
  const Decoder* reference;
};

struct LoopTotals {
  double reference_seconds = 0;
  double step_seconds = 0;
  int64_t skipped_steps = 0;
};

/// Trains for the schedule's steps. Three skipped steps in a row, or a run of nothing else, are a RunError.
LoopTotals run_loop(const Trainer& trainer, std::span<Hook* const> hooks);

}  // namespace prefopt
