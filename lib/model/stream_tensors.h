#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "data/stream.h"
#include "ops/attention.h"
#include "ops/backend.h"

namespace prefopt {

/// A stream on a device, padded to a shape. The tensors are views of two buffers that are allocated once, so
/// their addresses and strides depend on the shape alone, however they are filled.
class StreamTensors {
 public:
  StreamTensors(const Shape& shape, int64_t columns, at::Device device);

  /// Pads a stream that the shape holds, and copies it in without waiting for the device. `weight` multiplies
  /// each example's loss. An empty stream leaves only padding.
  void fill(const Stream& stream, double weight);
  /// The sizes and strides of every tensor, which are all that a plan depends on.
  [[nodiscard]] std::string describe() const;

  /// The backend's kind of attention over these sequences.
  [[nodiscard]] std::unique_ptr<ops::Attention> attention(const ops::Backend& backend,
                                                          const ops::Heads& heads) const;

  Shape shape;
  std::vector<Sequence> sequences;  ///< on the host, those of the padding included
  /// Where the stream holds several privacy units, how many consecutive rows each has.
  std::vector<int64_t> unit_rows;

  at::Tensor tokens;       ///< [rows]
  at::Tensor positions;    ///< [rows]
  at::Tensor row_keys;     ///< [rows]
  at::Tensor scored_rows;  ///< [scored]
  at::Tensor targets;      ///< [scored]
  at::Tensor cells;        ///< [scored]; padding counts towards a spare cell after the table's last
  at::Tensor sources;      ///< [examples * columns]
  ops::Packing packing;

  at::Tensor counts;      ///< float64 [examples, columns]; 1 for padding, so that its means are finite
  at::Tensor references;  ///< float64 [examples, columns]
  at::Tensor weights;     ///< float64 [examples]; 0 for padding

 private:
  at::Tensor integers_;
  at::Tensor reals_;
};

/// A batch's stream with no padding.
StreamTensors bare_tensors(const Collator& collator, BatchView batch, at::Device device, double weight = 1,
                           uint64_t salt = 0);

}  // namespace prefopt
