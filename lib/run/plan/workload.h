#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <string>

#include "config/config.h"
#include "data/batch/collator.h"
#include "data/batch/sampler.h"
#include "model/families/spec.h"
#include "run/inputs/inputs.h"

namespace prefopt {

/// The GPUs that a plan takes one machine to have, unless it knows better.
inline constexpr int kGpusInMachine = 8;

/// The hardware of each rank.
struct Hardware {
  bool on_gpu = false;
  at::ScalarType type = at::kFloat;  ///< the type of the arithmetic
  int ranks = 1;
  int ranks_per_memory = 1;   ///< the ranks that share one memory: on a CPU, a machine's ranks
  int64_t present_bytes = 0;  ///< the usable size of that memory, before `training.memory_limit`
  /// Whether the GPU's memory is apart from the host's, so that offloading frees some of it.
  bool has_own_memory = on_gpu;
  int64_t host_bytes = kUnlimitedBytes;  ///< the usable memory of a GPU's host, if that is known
  int ranks_per_host = std::min(ranks, kGpusInMachine);

  /// The memory that one rank may take.
  [[nodiscard]] int64_t memory_bytes(const TrainingConfig& training) const;
  /// The host's memory that one rank may offload to.
  [[nodiscard]] int64_t host_share() const { return host_bytes / ranks_per_host; }
  /// The same GPUs in another number.
  [[nodiscard]] Hardware with_ranks(int count) const;
};

/// Chooses Collator::least_trunk. The CPU's attention copies no keys, so there a trunk may be short.
int64_t least_trunk(const Config& config, const ModelSpec& spec);

/// The sizes that a run's memory depends on, besides its config and its hardware. A private run's choices are
/// public, so its workload holds only bounds that do not depend on the rows.
struct Workload {
  Workload(const Config& config, Inputs& inputs, int64_t step_size);
  /// The workload of rows that all have `data.max_length` tokens.
  Workload(const Config& config, const ModelShapes& shapes, int64_t step_size);

  /// Measures the prefixes that a step's examples share, over the first few thousand examples.
  void survey_sharing(StepSampler& sampler, int64_t step_size, Collator collator);
  /// Raises the bounds to the largest examples that an online round can make. Returns their stream lengths.
  std::vector<int64_t> bound_rounds(const Dataset& data, int64_t step_size, bool shares_prefix);
  /// Turns the bounds of bound_rounds() into those of GRPO or RLOO, where each episode is an example.
  void bound_episodes(const Config& config, const Dataset& data, int64_t step_size);
  /// Sets the bounds for rows whose texts all have this length.
  void allow_texts_of(int64_t length);
  /// The model that teaches in distillation: another one, or else the starting model.
  [[nodiscard]] const ModelSpec& teacher() const { return reference ? *reference : model; }
  /// Takes the sizes of an adapter.
  void adapt(const AdapterSpec& its_adapter);

  ModelSpec model;
  int64_t adapter_size = 0;  ///< in elements
  std::optional<AdapterSpec> adapter;
  int64_t bottleneck_size = 0;
  /// Whether one backward can keep several privacy units apart. The embedding, the head and experts cannot.
  bool keeps_units_apart = false;
  std::optional<ModelSpec> reference;  ///< or the teacher, if that is another model
  int64_t teacher_system_tokens = 0;
  int64_t judge_size = 0;  ///< the elements of a reward model that judges
  /// The answers that GRPO or RLOO would like to decode at once, and the rows of the KV cache that they may
  /// need.
  int64_t decoded_answers = 0;
  int64_t decoded_rows = 0;
  int64_t data_bytes = 0;
  int64_t answers = 0;       ///< the most answers of one example
  int64_t longest_text = 0;  ///< the most tokens of a prompt and one answer
  int64_t shortest_text = 1;
  int64_t example_tokens = 0;  ///< the longest stream of one example
  int64_t example_keys = 0;    ///< the most keys that attention gathers for one example
  /// The longest stream of examples that share a prefix, with no token limit. 0 if no examples share much.
  int64_t group_tokens = 0;
  int64_t group_prefix = 0;    ///< the prefix that each part of that stream would run, if it were cut
  int64_t keys_per_token = 2;  ///< Shape::keys over Shape::tokens, at its highest in the first steps
  int64_t step_tokens = 0;     ///< the most tokens that one step could have
};

}  // namespace prefopt
