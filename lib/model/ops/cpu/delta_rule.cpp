// The chunked delta rule, one head at a time, on matrices that stay in cache.
// lib/model/ops/recurrent/chunked_delta_rule.cpp has the formulas, under the same names.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/arithmetic.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/scratch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/delta_rule.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/product-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

/// A dense matrix whose rows are padded with zeros to what multiply() takes.
struct Matrix {
  Matrix() = default;
  Matrix(int64_t rows, int64_t columns)
      : stride(round_up(columns, kChunkTokens)), values(round_up(rows, kChunkTokens) * stride) {}

  float* operator[](int64_t row) { return &values[row * stride]; }
  const float* operator[](int64_t row) const { return &values[row * stride]; }

  int64_t stride = 0;
  Floats values;
};

enum class Into : uint8_t { set, add };

/// Computes `a @ b` for the first `rows` of `a` and the first `depth` of `b`.
void product(Into into, Matrix& out, const Matrix& a, const Matrix& b, int64_t rows, int64_t depth) {
  multiply({out[0], a[0], a.stride, 1, b[0], rows, depth, b.stride, into == Into::add});
}

/// Computes `a^T @ b` for the first `depth` rows of both.
void transposed_product(Into into, Matrix& out, const Matrix& a, const Matrix& b, int64_t rows,
                        int64_t depth) {
  multiply({out[0], a[0], 1, a.stride, b[0], rows, depth, b.stride, into == Into::add});
}

/// Transposes the first `rows` of `in`, a small square at a time, since long strides share few cache sets.
void transpose(const Matrix& in, int64_t rows, Matrix& out) {
  constexpr int64_t kSide = 8;
  for (int64_t top = 0; top < rows; top += kSide) {
    for (int64_t column = 0; column < in.stride; ++column) {
      for (int64_t row = top; row < top + kSide; ++row) out[column][row] = in[row][column];
    }
  }
}

HWY_INLINE void set_scaled(float* out, float factor, const float* in, int64_t size) {
  for_lanes(size, [&](auto lanes) HWY_ATTR { lanes.store(hn::Mul(all(factor), lanes.load(in)), out); });
}

HWY_INLINE void add_scaled(float* out, float factor, const float* in, int64_t size) {
  for_lanes(size, [&](auto lanes) HWY_ATTR {
    lanes.store(hn::MulAdd(all(factor), lanes.load(in), lanes.load(out)), out);
  });
}

/// A head's work on one chunk, forward.
struct ChunkForward {
  explicit ChunkForward(const DeltaHead& its_head) : head(its_head) {}

  /// Reads a chunk, and works out all that does not depend on the state.
  void load(const DeltaChunk& chunk) {
    count = chunk.length;
    for (int64_t row = 0; row < count; ++row) {
      const int64_t token = chunk.begin + row;
      std::copy_n(head.in.query + token * head.stride, keys, query[row]);
      std::copy_n(head.in.key + token * head.stride, keys, key[row]);
      beta[row] = head.in.beta[token * head.value_heads];
      const float step = std::exp(head.in.log_decay[token * head.value_heads]);
      from_start[row] = row == 0 ? step : step * from_start[row - 1];
      if (row > 0) set_scaled(decay[row], step, decay[row - 1], row);
      decay[row][row] = 1;
    }
    transpose(key, count, key_columns);
    product(Into::set, overlap, key, key_columns, count, keys);
    mask(overlap);
  }

  /// Multiplies a square by the decays, and zeroes what lies above its diagonal.
  void mask(Matrix& square) const {
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t column = 0; column <= row; ++column) square[row][column] *= decay[row][column];
      std::fill(square[row] + row + 1, square[row] + kChunkTokens, 0);
    }
  }

  /// Computes `a @ state`. An empty state counts as zero.
  void read_state(Matrix& out, const Matrix& a, const Matrix& state) const {
    product(Into::set, out, a, state.values.empty() ? out : state, count, state.values.empty() ? 0 : keys);
  }

  /// Finds each token's error by forward substitution, and leaves them in `errors` from the row `first` on.
  void solve(const DeltaChunk& chunk, const Matrix& state, Matrix& errors, int64_t first) {
    read_state(updates, key, state);
    for (int64_t row = 0; row < count; ++row) {
      float* const error = errors[first + row];
      std::copy_n(head.in.value + (chunk.begin + row) * head.stride, values, error);
      add_scaled(error, -from_start[row], updates[row], values);
      for (int64_t earlier = 0; earlier < row; ++earlier)
        add_scaled(error, -overlap[row][earlier], updates[earlier], values);
      set_scaled(updates[row], beta[row], error, updates.stride);
    }
  }

  void find_scores() {
    product(Into::set, scores, query, key_columns, count, keys);
    mask(scores);
  }

  /// Takes a state from the chunk's start to its end.
  void advance(Matrix& state) {
    if (state.values.empty()) state = {keys, values};
    set_scaled(state[0], from_start[count - 1], state[0], std::ssize(state.values));
    for (int64_t row = 0; row < count; ++row) set_scaled(scaled[row], to_end(row), key[row], keys);
    transposed_product(Into::add, state, scaled, updates, keys, count);
  }

  [[nodiscard]] float to_end(int64_t row) const { return decay[count - 1][row]; }

  const DeltaHead& head;
  int64_t keys = head.key_width;
  int64_t values = head.value_width;
  int64_t count = 0;
  std::array<float, kChunkTokens> beta{}, from_start{};
  Matrix query{kChunkTokens, keys}, key{kChunkTokens, keys}, scaled{kChunkTokens, keys};
  Matrix key_columns{keys, kChunkTokens};
  Matrix decay{kChunkTokens, kChunkTokens}, overlap{kChunkTokens, kChunkTokens},
      scores{kChunkTokens, kChunkTokens};
  Matrix updates{kChunkTokens, values};
};

/// Returns each chunk's last child, or -1 for a leaf.
std::vector<int64_t> last_children(std::span<const DeltaChunk> chunks) {
  std::vector<int64_t> last(chunks.size(), -1);
  for (int64_t index = 1; index < std::ssize(chunks); ++index) last[chunks[index].parent] = index;
  return last;
}

void delta_forward(const DeltaHead& head, float* out) {
  ChunkForward work(head);
  Matrix results(kChunkTokens, work.values);
  const std::vector<int64_t> last = last_children(head.chunks);
  // The root starts from the entry before the first, which stays empty.
  std::vector<Matrix> ends(head.chunks.size() + 1);
  for (int64_t index = 0; const DeltaChunk& chunk : head.chunks) {
    Matrix& start = ends[chunk.parent + 1];
    work.load(chunk);
    work.solve(chunk, start, results, 0);
    work.find_scores();
    work.read_state(results, work.query, start);
    for (int64_t row = 0; row < work.count; ++row)
      set_scaled(results[row], work.from_start[row], results[row], work.values);
    product(Into::add, results, work.scores, work.updates, work.count, work.count);
    for (int64_t row = 0; row < work.count; ++row)
      std::copy_n(results[row], work.values, out + (chunk.begin + row) * head.value_heads * work.values);

    const bool is_last_use = index == 0 || last[chunk.parent] == index;
    if (last[index] >= 0) work.advance(ends[index + 1] = is_last_use ? std::move(start) : start);
    if (is_last_use) start = {};
    ++index;
  }
}

/// A head's work on one chunk, backward. An empty state, or gradient of one, is zero.
struct ChunkBackward : ChunkForward {
  using ChunkForward::ChunkForward;

  /// Backpropagates through the outputs, the last state and the substitution, to the values and the betas.
  void to_values(const DeltaChunk& chunk, const Matrix& errors, int64_t first, const Matrix& d_end,
                 const float* d_out, const DeltaOperands& gradients) {
    for (int64_t row = 0; row < count; ++row) {
      std::copy_n(d_out + (chunk.begin + row) * head.value_heads * values, values, upstream[row]);
      set_scaled(updates[row], beta[row], errors[first + row], values);
    }
    find_scores();
    read_state(d_value, key, d_end);
    for (int64_t row = 0; row < count; ++row) set_scaled(d_value[row], to_end(row), d_value[row], values);
    transposed_product(Into::add, d_value, scores, upstream, count, count);
    for (int64_t row = count; row-- > 0;) {
      for (int64_t later = row + 1; later < count; ++later)
        add_scaled(d_value[row], -overlap[later][row], d_value[later], values);
      const int64_t token = chunk.begin + row;
      gradients.beta[token * head.value_heads] = dot(d_value[row], errors[first + row], values);
      set_scaled(d_value[row], beta[row], d_value[row], values);
      std::copy_n(d_value[row], values, gradients.value + token * head.stride);
    }
  }

  /// Computes `a @ state^T`, with each row times its factor. The state's transpose is in `state_columns`.
  template <class Factor>
  void read_back(Matrix& out, const Matrix& a, const Matrix& state, const Factor& factor) {
    product(Into::set, out, a, state_columns, count, state.values.empty() ? 0 : values);
    for (int64_t row = 0; row < count; ++row) set_scaled(out[row], factor(row), out[row], keys);
  }

  /// Backpropagates to the queries, the keys and the decays.
  void to_keys(const DeltaChunk& chunk, const Matrix& start, const Matrix& d_end,
               const DeltaOperands& gradients) {
    transpose(updates, count, update_columns);
    product(Into::set, d_scores, upstream, update_columns, count, values);
    product(Into::set, d_overlap, d_value, update_columns, count, values);
    mask(d_scores);
    mask(d_overlap);
    for (int64_t row = 0; row < count; ++row) {
      set_scaled(d_overlap[row], -1, d_overlap[row], row);
      d_overlap[row][row] = 0;
    }

    if (!start.values.empty()) transpose(start, keys, state_columns);
    read_back(d_query, upstream, start, [&](int64_t row) HWY_ATTR { return from_start[row]; });
    read_back(d_reading, d_value, start, [&](int64_t row) HWY_ATTR { return -from_start[row]; });
    if (!d_end.values.empty()) transpose(d_end, keys, state_columns);
    read_back(d_writing, updates, d_end, [&](int64_t row) HWY_ATTR { return to_end(row); });
    float d_log_decay = dot(key[0], d_writing[0], count * key.stride);
    if (!start.values.empty() && !d_end.values.empty())
      d_log_decay += from_start[count - 1] * dot(start[0], d_end[0], std::ssize(start.values));

    product(Into::add, d_query, d_scores, key, count, count);
    product(Into::add, d_reading, d_overlap, key, count, count);
    transposed_product(Into::add, d_writing, d_scores, query, count, count);
    transposed_product(Into::add, d_writing, d_overlap, key, count, count);
    for (int64_t row = count; row-- > 0;) {
      const int64_t token = chunk.begin + row;
      d_log_decay += dot(query[row], d_query[row], keys) + dot(key[row], d_reading[row], keys) -
                     dot(key[row], d_writing[row], keys);
      gradients.log_decay[token * head.value_heads] = d_log_decay;
      add_scaled(gradients.query + token * head.stride, 1, d_query[row], keys);
      add_scaled(gradients.key + token * head.stride, 1, d_reading[row], keys);
      add_scaled(gradients.key + token * head.stride, 1, d_writing[row], keys);
    }
  }

  /// Adds to the gradient of the state at the chunk's start, which may have terms of other branches.
  void to_start(const Matrix& d_end, Matrix& d_start) {
    if (d_start.values.empty()) d_start = {keys, values};
    if (!d_end.values.empty())
      add_scaled(d_start[0], from_start[count - 1], d_end[0], std::ssize(d_end.values));
    for (int64_t row = 0; row < count; ++row) set_scaled(scaled[row], from_start[row], query[row], keys);
    transposed_product(Into::add, d_start, scaled, upstream, keys, count);
    for (int64_t row = 0; row < count; ++row) set_scaled(scaled[row], -from_start[row], key[row], keys);
    transposed_product(Into::add, d_start, scaled, d_value, keys, count);
  }

  Matrix upstream{kChunkTokens, values}, d_value{kChunkTokens, values};
  Matrix update_columns{values, kChunkTokens}, state_columns{values, keys};
  Matrix d_scores{kChunkTokens, kChunkTokens}, d_overlap{kChunkTokens, kChunkTokens};
  Matrix d_query{kChunkTokens, keys}, d_reading{kChunkTokens, keys}, d_writing{kChunkTokens, keys};
};

void delta_backward(const DeltaHead& head, const float* d_out, const DeltaOperands& gradients) {
  ChunkBackward work(head);
  const int64_t first_token = head.chunks.front().begin;
  const std::vector<int64_t> last = last_children(head.chunks);

  // 1. Run the forward again, since undoing a decay is unstable. Keep the errors and every parent's state.
  Matrix errors(head.chunks.back().begin + head.chunks.back().length - first_token, work.values);
  std::vector<Matrix> ends(head.chunks.size() + 1);
  for (int64_t index = 0; const DeltaChunk& chunk : head.chunks) {
    work.load(chunk);
    work.solve(chunk, ends[chunk.parent + 1], errors, chunk.begin - first_token);
    if (last[index] >= 0) work.advance(ends[index + 1] = ends[chunk.parent + 1]);
    ++index;
  }

  // 2. Go backward from the last chunk, so that a state's gradient is complete before it is used.
  std::vector<Matrix> d_ends(ends.size());
  for (size_t index = head.chunks.size(); index-- > 0; ends.pop_back(), d_ends.pop_back()) {
    const DeltaChunk& chunk = head.chunks[index];
    work.load(chunk);
    work.to_values(chunk, errors, chunk.begin - first_token, d_ends.back(), d_out, gradients);
    work.to_keys(chunk, ends[chunk.parent + 1], d_ends.back(), gradients);
    if (index > 0) work.to_start(d_ends.back(), d_ends[chunk.parent + 1]);
  }
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(delta_forward);
HWY_EXPORT(delta_backward);

void delta_rule(const DeltaHead& head, float* out) { HWY_DYNAMIC_DISPATCH(delta_forward)(head, out); }

void delta_rule_backward(const DeltaHead& head, const float* d_out, const DeltaOperands& gradients) {
  HWY_DYNAMIC_DISPATCH(delta_backward)(head, d_out, gradients);
}

}  // namespace prefopt::ops::cpu
#endif
