#pragma once

#include "base/json/json.h"
#include "data/example.h"

namespace prefopt {

/// The results of one step, over all ranks.
struct StepReport {
  int64_t step = 0;  ///< from 1
  BatchView examples{};
  BatchView trained{};  ///< those of `examples` that had a gradient, and so were run
  bool is_last = false;
  bool skipped = false;   ///< its loss or gradient was not finite, and the weights are as they were
  bool diverged = false;  ///< too many steps were skipped, so the run fails after this one
  double epoch = 0;
  double learning_rate = 0;
  Json metrics{};            ///< the loss, the objective's metrics, and in a private run ε
  double gradient_norm = 0;  ///< before clipping
  int64_t computed_tokens = 0;
  int64_t padding_tokens = 0;  ///< a part of `computed_tokens`
  double imbalance = 0;        ///< by how much the most expensive rank's cost is above the mean
  int64_t peak_bytes = 0;      ///< the highest peak of any rank
  double seconds = 0;
  double wait_seconds = 0;  ///< the part of `seconds` that an average rank waited for the others
};

/// Work beside the loop, such as logging, evaluation and saving. Every rank calls each method.
class Hook {
 public:
  Hook() = default;
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  virtual ~Hook() = default;

  /// Called once before any update, also in a resumed run.
  virtual void on_start() {}
  /// Called before each step, once its examples are known.
  virtual void before_step() {}
  virtual void on_step(const StepReport& /*report*/) {}
  /// Called after the last step, which may have been taken before a resume.
  virtual void on_finish() {}
  /// Called now and then during long work between two steps, when the run can be saved or stopped.
  virtual void on_pause() {}
  /// Called before the policy samples a round's answers, which are valid only for its current weights.
  virtual void before_rollouts() {}
  /// Called before the run fails, as for lack of memory, with the weights as the last step left them.
  virtual void before_failure() {}
};

using Hooks = std::span<Hook* const>;

}  // namespace prefopt
