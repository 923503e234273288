#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "data/batch/collator.h"
#include "model/ops/attention/attention.h"
#include "model/ops/backend.h"

namespace prefopt {

/// A stream on a device, padded to a shape. The tensors are views of two buffers that are allocated once, so
/// their addresses and strides depend on the shape alone, however they are filled.
///
/// The scores form a table with a row for each example: the prompt's column, and then one for each answer.
class StreamTensors {
 public:
  StreamTensors(const Shape& shape, at::Device device);

  /// Pads a stream to the shape, and copies it in without waiting for the device. `weight` multiplies each
  /// example's loss. An empty stream leaves only padding.
  void fill(const Stream& stream, double weight);
  /// The sizes and strides of every tensor, which are all that a CUDA graph depends on.
  [[nodiscard]] std::string describe() const;

  /// The backend's kind of attention over this stream.
  [[nodiscard]] std::unique_ptr<ops::Attention> attention(const ops::Backend& backend,
                                                          const ops::Heads& heads) const;

  Shape shape;
  std::vector<Sequence> sequences;  ///< on the host; includes the sequences of padding
  /// The number of consecutive tokens of each privacy unit, if the stream holds several.
  std::vector<int64_t> unit_tokens;
  double temperature = 1;             ///< the divisor of the logits
  std::vector<int64_t> teacher_rows;  ///< on the host; see Stream

  at::Tensor tokens;         ///< [tokens]
  at::Tensor positions;      ///< [tokens]
  at::Tensor previous;       ///< [tokens], as ops::TokenTree has it
  at::Tensor segments;       ///< the records of ops::delta_segments()
  at::Tensor dropout_keys;   ///< [tokens]
  at::Tensor scored_tokens;  ///< [scored]
  at::Tensor targets;        ///< [scored]
  at::Tensor predictions;    ///< [terms]
  at::Tensor cells;          ///< [terms]: an entry of the table, or one past the last for a term of padding
  at::Tensor owners;         ///< [examples, columns]: the column of the answer that each entry is a part of
  at::Tensor token_weights;  ///< float64 [terms]
  at::Tensor advantages;     ///< float64 [terms], as are the next two
  at::Tensor old_log_probs;
  at::Tensor reference_log_probs;
  Packing<at::Tensor> packing;

  /// The number of scored tokens, as float64 [examples, columns]. It is 0 where an example has fewer answers,
  /// and 1 for an example of padding, so that its means are finite.
  at::Tensor counts;
  at::Tensor references;   ///< float64 [examples, columns]
  at::Tensor labels;       ///< float64 [examples, columns], by `owners`; NaN where there is no answer
  at::Tensor weights;      ///< float64 [examples]; 0 for padding
  at::Tensor row_weights;  ///< float64 [examples]: the weights that the rows give themselves
  at::Tensor margins;      ///< float64 [examples]
  at::Tensor baselines;    ///< float64 [examples]

 private:
  at::Tensor integers_;
  at::Tensor reals_;
};

/// Returns a batch's stream on the device, with no padding.
StreamTensors unpadded_tensors(const Collator& collator, BatchView batch, at::Device device,
                               double weight = 1);

}  // namespace prefopt
