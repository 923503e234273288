#pragma once

#include "base/json.h"
#include "config/batch_size.h"
#include "model/footprint.h"
#include "params/partition.h"
#include "train/memory/workload.h"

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

/// What the `auto` settings stand for on some hardware: the fastest choice with which the largest possible
/// micro-batch fits, or else the one that takes the least. It is a function of its arguments alone, so two
/// runs on one machine choose alike.
class MemoryPlan {
 public:
  /// `earlier` holds a checkpoint's choices, which stand if they still fit.
  MemoryPlan(const Config& config, const Workload& workload, const Hardware& hardware,
             const Json& earlier = {});

  /// The largest micro-batch that these settings allow.
  [[nodiscard]] Shape largest_stream() const { return largest_stream(true); }
  [[nodiscard]] int64_t recomputed_layers(const Shape& shape) const {
    return footprint_.recomputed_layers(shape, thrift);
  }
  /// For a run whose largest micro-batch is that.
  [[nodiscard]] MemoryParts parts(const Shape& shape) const;
  [[nodiscard]] int64_t most_bytes() const { return parts(largest_stream()).total(); }
  [[nodiscard]] bool fits() const { return most_bytes() <= memory_bytes; }
  /// What the state and the program leave for all other tensors.
  [[nodiscard]] int64_t spare_bytes() const { return memory_bytes - standing_.total(); }

  int64_t memory_bytes;
  BatchSize batch;
  bool sharded = false;
  int64_t unit_sinks = 0;  ///< in a private run, the units whose gradients one backward keeps apart
  Thrift thrift;

 private:
  void size_state(const Config& config, const Workload& workload, const Hardware& hardware, bool shards);
  void size_privacy(const Config& config, const Workload& workload, const Hardware& hardware);
  void choose_streams(const TrainingConfig& training, const Hardware& hardware, const Json& earlier);
  /// With `or_alone`, an example that is longer than a micro-batch counts too.
  [[nodiscard]] Shape largest_stream(bool or_alone) const;
  [[nodiscard]] int64_t with_slack(int64_t bytes) const;

  Footprint footprint_;
  int64_t layers_;
  int64_t step_answers_;      ///< the most that a micro-batch may have
  int64_t example_rows_ = 0;  ///< of the longest, with any padding
  int64_t step_rows_ = 0;
  int64_t group_rows_ = 0;
  /// Where one rank's count of examples is padded to another's length: the rows of the shortest example.
  int64_t least_padded_rows_ = 0;
  int64_t twins_bytes_ = 0;      ///< what the plain twins take of their own to work on the flat buffers
  double slack_ = 1;             ///< for the gaps between tensors
  MemoryParts standing_;         ///< all that does not depend on the streams
  int64_t in_flight_bytes_ = 0;  ///< Gloo's copies of the buckets
  std::optional<Footprint> reference_;
  int64_t reference_bytes_ = 0;
};

}  // namespace prefopt
