#include "model/stream_tensors.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>

#include "model/ops/recurrent/token_tree.h"

namespace prefopt {
namespace {

constexpr int64_t kSegmentWords = sizeof(ops::DeltaSegment) / sizeof(int64_t);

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
  /// Starts the copy. LibTorch keeps pinned memory from being reused until the copy has run.
  void send() const { buffer_.copy_(host_, true); }

 private:
  at::Tensor buffer_;
  at::Tensor host_;
};

/// Lays out one value per cell as a table with a row for each example. Short rows are padded with `absent`.
template <class T>
std::vector<T> as_table(const Stream& stream, const std::vector<T>& values, int64_t columns, T absent) {
  std::vector<T> table(stream.examples() * columns, absent);
  for (int64_t example = 0; example < stream.examples(); ++example) {
    const int64_t count = stream.first_cells[example + 1] - stream.first_cells[example];
    TORCH_CHECK(count <= columns, "an example has more answers than its shape allows");
    std::copy_n(&values[stream.first_cells[example]], count, &table[example * columns]);
  }
  return table;
}

/// Returns the entry of the score table that each term is added to.
std::vector<int64_t> cells_in_table(const Stream& stream, int64_t columns) {
  std::vector<int64_t> entries;
  for (int64_t example = 0; const int64_t cell : stream.cells) {
    while (cell >= stream.first_cells[example + 1]) ++example;
    entries.push_back(example * columns + cell - stream.first_cells[example]);
  }
  return entries;
}

}  // namespace

StreamTensors::StreamTensors(const Shape& its_shape, at::Device device) : shape(its_shape) {
  const int64_t columns = 1 + shape.answers;
  const int64_t table = shape.examples * columns;
  using Views = std::vector<std::pair<at::Tensor*, int64_t>>;
  const auto allocate = [&](at::ScalarType type, const Views& views) {
    int64_t size = 0;
    for (const auto& view : views) size += view.second;
    at::Tensor buffer = at::empty({size}, at::TensorOptions(device).dtype(type));
    for (const auto& [view, count] : views) *view = buffer.narrow(0, size -= count, count);
    return buffer;
  };
  Views integers{
      {&tokens, shape.tokens},       {&positions, shape.tokens},
      {&dropout_keys, shape.tokens}, {&scored_tokens, shape.scored},
      {&targets, shape.scored},      {&predictions, shape.terms},
      {&cells, shape.terms},         {&owners, table},
      {&previous, shape.tokens},     {&segments, ops::most_segments(shape.sequences) * kSegmentWords}};
  for_each_list([&](at::Tensor& view, int64_t size) { integers.emplace_back(&view, size); }, packing,
                packed_sizes(shape));
  integers_ = allocate(at::kLong, integers);
  reals_ = allocate(at::kDouble, {{&token_weights, shape.terms},
                                  {&advantages, shape.terms},
                                  {&old_log_probs, shape.terms},
                                  {&reference_log_probs, shape.terms},
                                  {&counts, table},
                                  {&references, table},
                                  {&labels, table},
                                  {&weights, shape.examples},
                                  {&row_weights, shape.examples},
                                  {&margins, shape.examples},
                                  {&baselines, shape.examples}});
  for (at::Tensor* flat : {&owners, &counts, &references, &labels})
    *flat = flat->view({shape.examples, columns});
}

void StreamTensors::fill(const Stream& stream, double weight) {
  sequences = sequences_of(stream.segments);
  temperature = stream.temperature;
  teacher_rows = stream.teacher_rows;
  for (int64_t begin = std::ssize(stream.tokens); begin < shape.tokens; begin += shape.longest_queries)
    sequences.push_back({begin, std::min(shape.longest_queries, shape.tokens - begin)});
  const int64_t columns = counts.size(1);

  Staging<int64_t> integers(integers_);
  integers.put(tokens, stream.tokens, 0);
  integers.put(positions, stream.positions, 0);
  const std::vector<int64_t> before = previous_tokens(sequences);
  integers.put(previous, before, 0);
  std::vector<int64_t> words(segments.numel());
  std::memcpy(words.data(), ops::delta_segments(before, shape.sequences).data(), segments.nbytes());
  integers.put(segments, words, 0);
  integers.put(dropout_keys, stream.dropout_keys, 0);
  integers.put(scored_tokens, stream.scored_tokens, 0);
  integers.put(targets, stream.targets, 0);
  integers.put(predictions, stream.predictions, 0);
  integers.put(cells, cells_in_table(stream, columns), counts.numel());
  integers.put(owners, as_table(stream, stream.owners, columns, int64_t{0}), 0);
  for_each_list(
      [&](const at::Tensor& view, const std::vector<int64_t>& list) { integers.put(view, list, 0); }, packing,
      pack(sequences, stream.trunks, shape));
  integers.send();

  Staging<double> reals(reals_);
  reals.put(counts, as_table(stream, stream.counts, columns, 0.0), 1);
  reals.put(references, as_table(stream, stream.references, columns, 0.0), 0);
  reals.put(weights, std::vector<double>(stream.examples(), weight), 0);
  reals.put(labels, as_table<double>(stream, stream.labels, columns, NAN), NAN);
  reals.put(token_weights, stream.token_weights, 0);
  reals.put(row_weights, stream.row_weights, 0);
  reals.put(margins, stream.margins, 0);
  reals.put(baselines, stream.baselines, 0);
  for (const auto& [view, field] : {std::pair{&advantages, &TokenColumns::advantage},
                                    {&old_log_probs, &TokenColumns::old_log_prob},
                                    {&reference_log_probs, &TokenColumns::reference_log_prob}}) {
    const auto values = stream.token_columns | std::views::transform(field);
    reals.put(*view, {values.begin(), values.end()}, 0);
  }
  reals.send();
}

std::string StreamTensors::describe() const {
  std::string text =
      fmt::format("sequences of up to {} queries and {} keys, trunks of up to {}, and tensors of size/stride",
                  shape.longest_queries, shape.longest_keys, shape.longest_trunk);
  const auto add = [&](const at::Tensor& tensor) {
    text += fmt::format(" {}/{}", fmt::join(tensor.sizes(), "x"), fmt::join(tensor.strides(), "x"));
  };
  for (const at::Tensor* tensor : {&tokens,        &positions,
                                   &previous,      &segments,
                                   &dropout_keys,  &scored_tokens,
                                   &targets,       &predictions,
                                   &cells,         &owners,
                                   &token_weights, &advantages,
                                   &old_log_probs, &reference_log_probs,
                                   &counts,        &references,
                                   &labels,        &weights,
                                   &row_weights,   &margins,
                                   &baselines})
    add(*tensor);
  for_each_list(add, packing);
  return text;
}

std::unique_ptr<ops::Attention> StreamTensors::attention(const ops::Backend& backend,
                                                         const ops::Heads& heads) const {
  if (backend.packed_attention) return ops::packed_attention(backend.kernels, packing, shape, heads);
  return backend.kernels == ops::Kernels::cpu && backend.type() != at::kDouble
             ? ops::tiled_attention(sequences, heads)
             : ops::sequence_attention(sequences, heads);
}

StreamTensors unpadded_tensors(const Collator& collator, BatchView batch, at::Device device, double weight) {
  StreamTensors tensors(collator.measure(batch), device);
  tensors.fill(collator.collate(batch), weight);
  return tensors;
}

}  // namespace prefopt
