#pragma once

#include <c10/core/ScalarType.h>

#include <string>

#include "config/config.h"
#include "data/batch/collator.h"
#include "data/batch/sampler.h"
#include "model/families/spec.h"
#include "run/inputs/inputs.h"

namespace prefopt {

/// What each rank has to run on.
struct Hardware {
  bool on_gpu = false;
  at::ScalarType type = at::kFloat;  ///< the type of the arithmetic
  int ranks = 1;
  int sharers = 1;            ///< the ranks that share one memory: on a CPU, a machine's ranks
  int64_t present_bytes = 0;  ///< how much of that memory a run may take, unless it is told to take less

  /// The memory that one rank may take.
  [[nodiscard]] int64_t memory_bytes(const TrainingConfig& training) const;
};

/// Collator::least_trunk. The CPU's attention copies no keys, so there even a short prefix counts once.
int64_t least_trunk(const Config& config, const ModelSpec& spec);

/// All that a run's memory depends on besides its config and its hardware. What a private run decides is
/// public, so its workload holds bounds, and nothing of the rows.
struct Workload {
  Workload(const Config& config, Inputs& inputs, int64_t step_size);

  /// Finds what the examples of a step have in common, in the first few thousand.
  void survey_sharing(StepSampler& sampler, int64_t step_size, Collator collator);
  /// Covers the largest examples that a round can make of the prompts. Returns the length of each one's
  /// stream.
  std::vector<int64_t> bound_rounds(const Dataset& data, int64_t step_size, bool shares_prefix);
  /// Makes it cover rows whose texts all have that length.
  void allow_texts_of(int64_t length);
  /// Takes the adapter's sizes from that one.
  void adapt(const AdapterSpec& adapter);

  ModelSpec model;
  int64_t adapter_size = 0;  ///< in elements
  int64_t bottleneck_size = 0;
  /// Whether one backward can keep several privacy units apart. The embedding, the head and experts cannot.
  bool keeps_units_apart = false;
  std::optional<ModelSpec> reference;
  int64_t judge_size = 0;  ///< the elements of a reward model that judges
  int64_t data_bytes = 0;
  int64_t answers = 0;       ///< the most answers of one example
  int64_t longest_text = 0;  ///< the most tokens of a prompt and one answer
  int64_t shortest_text = 1;
  int64_t example_tokens = 0;  ///< the longest stream of one example
  int64_t example_keys = 0;    ///< the most keys that attention gathers for one example
  /// The longest stream that a shared prefix calls for, were there no limit; 0 if no examples share much.
  int64_t group_tokens = 0;
  int64_t group_prefix = 0;    ///< the prefix that each part of that stream would run, if it were cut
  int64_t keys_per_token = 2;  ///< Shape::keys over Shape::tokens, at its highest in the first steps
  int64_t step_tokens = 0;     ///< the most tokens that one step could have
};

}  // namespace prefopt
