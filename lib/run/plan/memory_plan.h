#pragma once

#include "base/json/json.h"
#include "config/batch_size.h"
#include "model/footprint.h"
#include "model/params/partition.h"
#include "report/run_results.h"
#include "run/plan/workload.h"

namespace prefopt {

/// A rank's memory at its peak, in bytes.
struct MemoryParts {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;  ///< with the master weights, where the arithmetic reads a copy
  int64_t activations = 0;
  int64_t head = 0;
  int64_t privacy = 0;
  int64_t program = 0;  ///< the libraries, their scratch, the tokenizer and the data

  [[nodiscard]] int64_t total() const {
    return weights + gradients + optimizer + activations + head + privacy + program;
  }
  NLOHMANN_DEFINE_TYPE_INTRUSIVE_ONLY_SERIALIZE(MemoryParts, weights, gradients, optimizer, activations, head,
                                                privacy, program)
};

/// The values of the `auto` settings on some hardware. It takes the fastest choice with which the largest
/// micro-batch fits, or else the one that needs the least memory. It depends only on its arguments, so two
/// runs on one machine choose alike.
class MemoryPlan {
 public:
  /// `earlier` holds a checkpoint's choices, which are kept if they still fit. It may be null.
  MemoryPlan(const Config& config, const Workload& workload, const Hardware& hardware,
             const RunChoices* earlier = nullptr);

  /// The largest micro-batch that these settings allow.
  [[nodiscard]] Shape largest_stream() const { return largest_stream(true); }
  [[nodiscard]] int64_t recomputed_layers(const Shape& shape) const {
    return footprint_.recomputed_layers(shape, memory_options);
  }
  /// The peak of a run whose largest micro-batch has that shape.
  [[nodiscard]] MemoryParts parts(const Shape& shape) const;
  [[nodiscard]] int64_t most_bytes() const { return parts(largest_stream()).total(); }
  [[nodiscard]] bool fits() const { return fits_device() && fits_host(); }
  [[nodiscard]] bool fits_device() const { return most_bytes() <= memory_bytes; }
  [[nodiscard]] bool fits_host() const { return host_bytes <= host_share_; }
  /// The memory that the weights, the optimizer and the program leave for all other tensors.
  [[nodiscard]] int64_t spare_bytes() const { return memory_bytes - fixed_.total(); }
  /// The memory that decoding may take between two steps. It is that of the largest micro-batch, or under
  /// GRPO
  /// and RLOO as much more as a full batch of answers needs and the limit allows.
  [[nodiscard]] int64_t decoding_bytes() const;

  int64_t memory_bytes;
  BatchSize batch;
  ShardSpec sharding;      ///< the first rank's sharding
  int64_t host_bytes = 0;  ///< the host's memory that a rank takes if it offloads from a GPU, and otherwise 0
  int64_t per_sample_slots = 0;  ///< in a private run, how many per-sample gradients one backward yields
  MemoryOptions memory_options;

 private:
  /// Chooses the sharding, and the streams that suit it.
  void choose_sharding(const Config& config, const Workload& workload, const Hardware& hardware,
                       const RunChoices* earlier, bool offloads);
  void size_state(const Config& config, const Workload& workload, const Hardware& hardware);
  /// Adds the weights, gradients and optimizer state of `size` trained elements.
  void add_trained(const Config& config, const Hardware& hardware, int64_t size, ShardSpec its_sharding);
  void size_privacy(const Config& config, const Workload& workload, const Hardware& hardware,
                    int64_t frozen_elements);
  void choose_streams(const TrainingConfig& training, const Hardware& hardware, const RunChoices* earlier);
  void size_sampling(const Workload& workload, bool on_gpu);
  void choose_shared_tokens();
  /// With `with_long_example`, an example that exceeds the micro-batch limit counts too.
  [[nodiscard]] Shape largest_stream(bool with_long_example) const;
  /// The largest micro-batch of the reference or the teacher, if the policy's has that shape.
  [[nodiscard]] Shape scored_stream(Shape shape) const;
  [[nodiscard]] int64_t with_slack(int64_t bytes) const;

  Footprint footprint_;
  int64_t host_share_;
  int64_t layers_;
  int64_t example_tokens_ = 0;  ///< the longest example's stream, with any padding
  int64_t longest_text_ = 0;
  int64_t least_expert_tokens_ = 0;  ///< on a GPU, the shortest stream that keeps a mixture's experts busy
  int64_t whole_step_tokens_ = 0;
  int64_t step_tokens_ = 0;  ///< the most tokens that one micro-batch could have
  int64_t group_tokens_ = 0;
  int64_t group_prefix_;
  int64_t keys_per_token_;
  int64_t example_keys_;
  int64_t answers_;  ///< the most answers of one example
  /// The shortest example's tokens if micro-batches are padded across ranks, and otherwise 0.
  int64_t least_padded_tokens_ = 0;
  /// The scratch memory between passes: for plain ops on the flat buffers, and to load or save one tensor.
  int64_t between_passes_bytes_ = 0;
  double slack_ = 1;             ///< a factor for the gaps between tensors
  MemoryParts fixed_;            ///< the memory that does not depend on the streams
  int64_t in_flight_bytes_ = 0;  ///< Gloo's copies of the buckets
  int64_t sampling_bytes_ = 0;   ///< under GRPO and RLOO, the memory of decoding
  std::optional<Footprint> reference_;
  int64_t reference_bytes_ = 0;
  std::optional<Footprint> teacher_;              ///< a teacher that runs while the policy is loaded
  std::optional<int64_t> teacher_system_tokens_;  ///< set in distillation
};

}  // namespace prefopt
