#pragma once

#include "report/run_results.h"

namespace prefopt {

/// The progress of a run. A resume needs only this, the weights, the moments and the reference's scores,
/// since the data's order, the dropout and the learning rate are functions of the step.
struct RunState {
  /// The state of the metric that picks the best model.
  struct BestSoFar {
    double value = NAN;
    int64_t since = 0;  ///< the evaluations since the best one
    int64_t seen = -1;  ///< the step of the last evaluation that was counted
    int64_t count = 0;  ///< the evaluations after step 0

    static void for_each_field(auto& self, auto visit) {
      visit("value", self.value);
      visit("since", self.since);
      visit("seen", self.seen);
      visit("count", self.count);
    }
  };

  /// The progress of GRPO or RLOO.
  struct Rollouts {
    int64_t prompts = 0;         ///< the prompts that have been sampled
    int64_t untied_prompts = 0;  ///< those with a better and a worse episode
    int64_t ended_episodes = 0;  ///< the episodes that were not cut
    int64_t file_bytes = 0;      ///< the size of `rollouts.jsonl`

    static void for_each_field(auto& self, auto visit) {
      visit("prompts", self.prompts);
      visit("untied_prompts", self.untied_prompts);
      visit("ended_episodes", self.ended_episodes);
      visit("file_bytes", self.file_bytes);
    }
  };

  int64_t step = 0;  ///< the last step that was taken
  int64_t skipped_steps = 0;
  int64_t skips_in_a_row = 0;
  double step_seconds = 0;
  double wait_seconds = 0;  ///< the part of `step_seconds` that an average rank waited for the others
  double reference_seconds = 0;

  Metrics latest_line = Json::object();  ///< the metrics of `step`
  int64_t evaluated_step = -1;
  Metrics first_evaluation = Json::object();
  Metrics latest_evaluation = Json::object();
  std::vector<Sample> samples;  ///< the answers to `output.sample_prompts`
  CheckedAnswers answers;
  BestSoFar best;
  bool has_stopped_early = false;
  std::vector<RoundResult> rounds;
  Rollouts rollouts;
  std::optional<ShownEpisodes> episodes;

  static void for_each_field(auto& self, auto visit) {
    visit("step", self.step);
    visit("skipped_steps", self.skipped_steps);
    visit("skips_in_a_row", self.skips_in_a_row);
    visit("step_seconds", self.step_seconds);
    visit("wait_seconds", self.wait_seconds);
    visit("reference_seconds", self.reference_seconds);
    visit("latest_line", self.latest_line);
    visit("evaluated_step", self.evaluated_step);
    visit("first_evaluation", self.first_evaluation);
    visit("latest_evaluation", self.latest_evaluation);
    visit("samples", self.samples);
    visit("answers", self.answers);
    visit("best", self.best);
    visit("has_stopped_early", self.has_stopped_early);
    visit("rounds", self.rounds);
    visit("rollouts", self.rollouts);
    visit("episodes", self.episodes);
  }
};

}  // namespace prefopt
