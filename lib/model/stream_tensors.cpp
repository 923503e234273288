#include "model/stream_tensors.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace prefopt {
namespace {

/// Stages the views of one buffer on the host, and copies them all at once.
template <class T>
class Staging {
 public:
  explicit Staging(const at::Tensor& buffer)
      : buffer_(buffer),
        host_(at::empty(buffer.sizes(), buffer.options().device(at::kCPU).pinned_memory(buffer.is_cuda()))) {}

  void put(const at::Tensor& view, const std::vector<T>& values, T padding) {
    TORCH_CHECK(std::ssize(values) <= view.numel(), "a stream does not fit its shape: ", values.size(), " > ",
                view.numel());
    T* const begin = host_.data_ptr<T>() + view.storage_offset();
    std::fill(std::ranges::copy(values, begin).out, begin + view.numel(), padding);
  }
  /// LibTorch keeps pinned memory from being reused until the copy has run.
  void send() const { buffer_.copy_(host_, true); }

 private:
  at::Tensor buffer_;
  at::Tensor host_;
};

}  // namespace

StreamTensors::StreamTensors(const Shape& its_shape, int64_t columns, at::Device device) : shape(its_shape) {
  const std::vector<std::pair<at::Tensor*, int64_t>> views{{&tokens, shape.rows},
                                                           {&positions, shape.rows},
                                                           {&row_keys, shape.rows},
                                                           {&scored_rows, shape.scored},
                                                           {&targets, shape.scored},
                                                           {&cells, shape.scored},
                                                           {&sources, shape.examples * columns},
                                                           {&packing.row_offsets, shape.sequences + 1},
                                                           {&packing.key_offsets, shape.sequences + 1},
                                                           {&packing.key_rows, shape.keys}};
  int64_t size = 0;
  for (const auto& view : views) size += view.second;
  integers_ = at::empty({size}, at::TensorOptions(device).dtype(at::kLong));
  for (const auto& [view, count] : views) *view = integers_.narrow(0, size -= count, count);

  const int64_t table = shape.examples * columns;
  reals_ = integers_.new_empty({2 * table + shape.examples}, at::kDouble);
  counts = reals_.narrow(0, 0, table).view({shape.examples, columns});
  references = reals_.narrow(0, table, table).view({shape.examples, columns});
  weights = reals_.slice(0, 2 * table);
}

void StreamTensors::fill(const Stream& stream, double weight) {
  sequences = stream.sequences;
  for (int64_t row = std::ssize(stream.tokens); row < shape.rows; row += shape.longest_rows) {
    sequences.push_back({row, std::min(shape.longest_rows, shape.rows - row)});
  }
  std::vector<int64_t> row_offsets{0};
  std::vector<int64_t> key_offsets{0};
  std::vector<int64_t> key_rows;
  for (const Sequence& sequence : sequences) {
    TORCH_CHECK(sequence.length <= shape.longest_rows &&
                    sequence.prefix_length + sequence.length <= shape.longest_keys,
                "a sequence is longer than its shape allows");
    for (int64_t row = 0; row < sequence.prefix_length; ++row)
      key_rows.push_back(sequence.prefix_begin + row);
    for (int64_t row = 0; row < sequence.length; ++row) key_rows.push_back(sequence.begin + row);
    row_offsets.push_back(sequence.begin + sequence.length);
    key_offsets.push_back(std::ssize(key_rows));
  }

  Staging<int64_t> integers(integers_);
  integers.put(tokens, stream.tokens, 0);
  integers.put(positions, stream.positions, 0);
  integers.put(row_keys, stream.row_keys, 0);
  integers.put(scored_rows, stream.scored_rows, 0);
  integers.put(targets, stream.targets, 0);
  integers.put(cells, stream.cells, counts.numel());
  std::vector<int64_t> all_sources = stream.sources;
  while (std::ssize(all_sources) < sources.numel()) all_sources.push_back(std::ssize(all_sources));
  integers.put(sources, all_sources, 0);
  integers.put(packing.row_offsets, row_offsets, row_offsets.back());
  integers.put(packing.key_offsets, key_offsets, key_offsets.back());
  integers.put(packing.key_rows, key_rows, shape.rows);
  integers.send();

  Staging<double> reals(reals_);
  reals.put(counts, stream.counts, 1);
  reals.put(references, stream.references, 0);
  reals.put(weights, std::vector<double>(stream.examples, weight), 0);
  reals.send();
}

std::string StreamTensors::describe() const {
  std::string text = fmt::format("sequences of up to {} rows and {} keys, and tensors of size/stride",
                                 shape.longest_rows, shape.longest_keys);
  for (const at::Tensor* tensor :
       {&tokens, &positions, &row_keys, &scored_rows, &targets, &cells, &sources, &packing.row_offsets,
        &packing.key_offsets, &packing.key_rows, &counts, &references, &weights})
    text += fmt::format(" {}/{}", fmt::join(tensor->sizes(), "x"), fmt::join(tensor->strides(), "x"));
  return text;
}

std::unique_ptr<ops::Attention> StreamTensors::attention(const ops::Backend& backend,
                                                         const ops::Heads& heads) const {
  if (backend.packed_attention) return ops::packed_attention(packing, shape, heads);
  const bool is_fused = backend.kernels == ops::Kernels::cpu && backend.type() == at::kFloat;
  return is_fused ? ops::tiled_attention(sequences, heads) : ops::sequence_attention(sequences, heads);
}

StreamTensors bare_tensors(const Collator& collator, BatchView batch, at::Device device, double weight,
                           uint64_t salt) {
  const Stream stream = collator.collate(batch, salt);
  StreamTensors tensors(collator.measure(batch), stream.columns, device);
  tensors.fill(stream, weight);
  return tensors;
}

}  // namespace prefopt
