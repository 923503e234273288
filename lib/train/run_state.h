#pragma once

#include "base/json.h"

namespace prefopt {

/// How far a run has come: all that a resume needs besides the weights, the moments and the reference's
/// scores. The order of the data, the dropout and the learning rate are functions of the step.
struct RunState {
  int64_t step = 0;  ///< the last step that was taken
  int64_t skipped_steps = 0;
  int64_t skips_in_a_row = 0;
  double step_seconds = 0;
  double wait_seconds = 0;  ///< the part of `step_seconds` that an average rank waited for the others
  double reference_seconds = 0;

  Json latest_line = Json::object();  ///< the metrics of `step`
  int64_t evaluated_step = -1;
  Json first_evaluation = Json::object();
  Json latest_evaluation = Json::object();
  /// The sample prompts: a `prompt` each, with its answers `before` and `after`.
  Json samples = Json::array();

  /// The answers to a few held-out prompts, as SamplingHook describes them.
  Json answers = Json::object();
  /// The best evaluation so far, as BestHook describes it.
  Json best = Json::object();
  bool has_stopped_early = false;
  /// The metrics of each online round that has been judged. `step` is the last one before it.
  Json rounds = Json::array();

  /// Calls `visit` with each member and the name that checkpoints store it under.
  template <class State, class Visit>
  static void for_each_member(State& state, Visit visit) {
    visit("step", state.step);
    visit("skipped_steps", state.skipped_steps);
    visit("skips_in_a_row", state.skips_in_a_row);
    visit("step_seconds", state.step_seconds);
    visit("wait_seconds", state.wait_seconds);
    visit("reference_seconds", state.reference_seconds);
    visit("latest_line", state.latest_line);
    visit("evaluated_step", state.evaluated_step);
    visit("first_evaluation", state.first_evaluation);
    visit("latest_evaluation", state.latest_evaluation);
    visit("samples", state.samples);
    visit("answers", state.answers);
    visit("best", state.best);
    visit("has_stopped_early", state.has_stopped_early);
    visit("rounds", state.rounds);
  }
};

}  // namespace prefopt
