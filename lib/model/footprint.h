#pragma once

#include "model/decoding.h"
#include "model/device/memory.h"
#include "model/families/spec.h"

namespace prefopt {

/// The settings with which a decoder trades arithmetic for memory.
struct MemoryOptions {
  /// The preferred size of the logits buffer. It is larger on a GPU, where each chunk of logits also reads
  /// and writes the head's whole gradient.
  static constexpr int64_t ample_logits_bytes(bool on_gpu) { return int64_t{on_gpu ? 2048 : 256} << 20; }
  static constexpr int64_t kLeastLogitsBytes = int64_t{8} << 20;

  /// Gradient checkpointing: this many layers, from the first, keep only their input. No result changes.
  int64_t recomputed_layers = 0;
  /// The memory limit of one stream. Above it, more layers are recomputed until the stream fits.
  int64_t stream_bytes = kUnlimitedBytes;
  int64_t logits_bytes = ample_logits_bytes(false);
};

/// Estimates the memory of one stream's forward and backward pass from what the model's parts declare.
class Footprint {
 public:
  /// The memory of the layers and of the head, at the moment when their sum is largest.
  struct Bytes {
    int64_t activations = 0;
    int64_t head = 0;

    [[nodiscard]] int64_t total() const { return activations + head; }
  };

  /// `bottleneck_size` is AdapterSpec::bottleneck_size(), or 0.
  Footprint(const ModelSpec& spec, const Execution& execution, int64_t bottleneck_size = 0);
  /// Counts the states and the logits of a teacher of that width too.
  void add_teacher(int64_t width) { teacher_width_ = width; }

  [[nodiscard]] int64_t recomputed_layers(const Shape& shape, const MemoryOptions& options) const;
  [[nodiscard]] Bytes of_training(const Shape& shape, const MemoryOptions& options) const {
    return of_pass(shape, recomputed_layers(shape, options), options.logits_bytes);
  }
  [[nodiscard]] Bytes of_scoring(const Shape& shape, int64_t logits_bytes) const;
  /// The memory that decoding takes, in passes of up to `tokens` tokens.
  [[nodiscard]] DecodingBytes of_decoding(int64_t tokens) const;

 private:
  [[nodiscard]] int64_t layers() const { return std::ssize(kept_before_) - 1; }
  [[nodiscard]] Bytes of_pass(const Shape& shape, int64_t recomputed, int64_t logits_bytes) const;
  /// The bytes that are needed only while one layer runs.
  [[nodiscard]] int64_t working_bytes(const Shape& shape) const;

  Execution execution_;
  Head head_;
  int64_t teacher_width_ = 0;
  std::set<ScratchBytes> scratch_;
  DecodingBytes decoding_;     ///< without the activations of a pass
  int64_t weight_copies_ = 0;  ///< the bytes of the largest weight's copies, decoded or in float32
  // Bytes for each token.
  int64_t hidden_;
  int64_t cross_layer_ = 0;
  std::vector<int64_t> kept_before_{0};  ///< prefix sums of the bytes that the layers keep
  int64_t most_kept_ = 0;                ///< the most that one layer keeps
  int64_t bound_;                        ///< an upper bound on any estimate
};

}  // namespace prefopt
