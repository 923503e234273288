#pragma once

#include <c10/core/ScalarType.h>

#include "data/shape.h"
#include "device/memory.h"
#include "model/spec.h"

namespace prefopt {

/// How a decoder trades arithmetic for memory.
struct Thrift {
  /// On a GPU every chunk of logits also reads and writes the head's whole gradient, so chunks are longer
  /// there.
  static constexpr int64_t ample_logits_bytes(bool on_gpu) { return int64_t{on_gpu ? 2048 : 256} << 20; }
  static constexpr int64_t kLeastLogitsBytes = int64_t{8} << 20;

  /// The first so many layers keep only their input for the backward, which changes no bit of the result.
  int64_t recomputed_layers = 0;
  /// A stream that would take more than this has as many more of its layers recomputed as it needs.
  int64_t stream_bytes = kUnlimitedBytes;
  int64_t logits_bytes = ample_logits_bytes(false);
};

/// The memory that one stream takes on its way through a decoder and back, from the sizes of the tensors
/// that Decoder and Layer make.
class Footprint {
 public:
  /// The two at the moment when their sum is largest.
  struct Bytes {
    int64_t activations = 0;
    int64_t head = 0;

    [[nodiscard]] int64_t total() const { return activations + head; }
  };

  /// `bottleneck_size` is as AdapterSpec gives it.
  Footprint(const ModelSpec& spec, at::ScalarType type, bool on_gpu, bool fused, int64_t bottleneck_size = 0);

  [[nodiscard]] int64_t recomputed_layers(const Shape& shape, const Thrift& thrift) const;
  [[nodiscard]] Bytes of_training(const Shape& shape, const Thrift& thrift) const {
    return of_pass(shape, recomputed_layers(shape, thrift), thrift.logits_bytes);
  }
  [[nodiscard]] Bytes of_scoring(const Shape& shape, int64_t logits_bytes) const;

 private:
  [[nodiscard]] Bytes of_pass(const Shape& shape, int64_t recomputed, int64_t logits_bytes) const;
  /// The tensors that live only while one layer is at work.
  [[nodiscard]] int64_t working_bytes(const Shape& shape) const;
  [[nodiscard]] int64_t head_bytes(const Shape& shape, int64_t logits_bytes) const;

  int64_t layers_;
  int64_t sequence_bytes_;  ///< what attention takes for each sequence, beside its rows
  // Of one row.
  int64_t hidden_row_;
  int64_t kept_row_;
  int64_t mlp_row_;
  int64_t attention_row_;
  int64_t key_row_;
  int64_t logits_row_;
  /// The plain twins work on float32 copies.
  int64_t logits_copies_row_;
  int64_t widened_matrix_;
  int64_t widened_head_;
};

}  // namespace prefopt
