#pragma once

#include <cstdint>
#include <span>

#include "model/ops/cpu/attention_piece.h"
#include "model/ops/head/divergence_settings.h"
#include "model/ops/linear/dropout_mask.h"
#include "model/ops/linear/quantized_codes.h"
#include "model/ops/rowwise/gate.h"
#include "model/ops/update/adamw_step.h"

/// The vector kernels, on raw pointers and one thread: each call is a row or a range, and the op that calls
/// it spreads those over threads. The instruction set is chosen when the program starts.
namespace prefopt::ops::cpu {

using Bf16Bits = uint16_t;
void widen_bf16(const Bf16Bits* values, int64_t size, float* out);
/// Computes `out = values`, or `out += values`, rounded to the nearest bf16.
void round_to_bf16(const float* values, int64_t size, bool accumulate, Bf16Bits* out);

/// Writes `x + branch` to `sum` unless `branch` is null, and the RMSNorm of the sum to `normed`.
void add_rms_norm(const float* x, const float* branch, const float* weight, int64_t width, float epsilon,
                  float offset, float* sum, float* normed);
/// Writes `d_sum` and adds to `d_weight`. `d_residual` may be null, and `d_sum` may alias `d_normed`.
void add_rms_norm_backward(const float* d_normed, const float* d_residual, const float* sum,
                           const float* weight, int64_t width, float epsilon, float offset, float* d_sum,
                           float* d_weight);

/// Rotates the first `2 * half` values of `heads` heads in place; a `direction` of -1 undoes it.
void rope(float* row, int64_t heads, int64_t head_width, int64_t half, const float* cos, const float* sin,
          float direction);

void swiglu(const float* gate_up, int64_t width, Gate form, float* out);
/// Overwrites `gate_up` with its gradient.
void swiglu_backward(const float* d_out, int64_t width, Gate form, float* gate_up);

/// One query head on one piece of a stream. Each pointer is to that head's place in the stream's first row.
struct AttentionHead {
  const float* query;
  const float* key;
  const float* value;
  int64_t stride;  ///< the row stride of `query`, `key`, `value` and the query's gradient
  float* out;
  int64_t out_stride;  ///< the row stride of `out` and of its gradient
  float* log_sums;     ///< the log-sum-exp of each row
  int64_t width;
  int64_t window;
  float scale;
  const AttentionPlan& plan;
  const AttentionPiece& piece;

  [[nodiscard]] int64_t keys() const { return std::ssize(piece.key_tokens); }
};

void attend(const AttentionHead& head);
/// The backward of attend(). No other call may share `d_keys` or `d_values`. Each has a row for every key, as
/// wide as the head rounded up to kQueryTile.
void attend_backward(const AttentionHead& head, const float* d_out, float* d_query, float* d_keys,
                     float* d_values);

/// The query heads of one token that share a key head, and that head's place in the KV cache's first row.
struct CachedQuery {
  const float* queries;
  const float* keys;
  const float* values;
  int64_t stride;                   ///< the row stride of the cache
  std::span<const int64_t> places;  ///< the rows that the token sees
  int64_t heads;
  int64_t width;
  float scale;
  float* out;
  const float* sinks;  ///< one for each head, or null
};

void attend_to_cache(const CachedQuery& query);

/// The operands of `out = scale * x @ weight^T`, or `out += scale * x @ weight^T`. All are row-major.
struct DotProducts {
  float* out;
  int64_t out_stride;
  const float* x;
  int64_t x_stride;
  const float* weight;
  int64_t weight_stride;
  int64_t tokens;
  int64_t outputs;
  int64_t depth;
  float scale;
  bool accumulate;
  bool is_transposed = false;  ///< whether the weight is [depth, outputs]
};

/// The outputs of a call of dot_products() are a multiple of this, but for the last call's.
inline constexpr int64_t kDotOutputs = 12;
void dot_products(const DotProducts& work, int64_t first_output, int64_t end_output);

inline constexpr int64_t kMostTaps = 8;

/// Some neighbouring channels of a convolution. Each pointer is to the first of them.
struct ConvolutionSlab {
  const float* x;
  int64_t x_stride;      ///< the row stride of `x` and of its gradient
  const float* weights;  ///< a row for each tap, from the one that reads the token itself
  int64_t stride;        ///< the row stride of the weights, the output and their gradients
  int64_t taps;
  int64_t channels;
  const int64_t* previous;
  int64_t tokens;
  bool has_silu;
};

void convolve(const ConvolutionSlab& slab, float* out);
/// Overwrites `d_x`, and adds to `d_weights`.
void convolve_backward(const ConvolutionSlab& slab, const float* d_out, float* d_x, float* d_weights);

inline constexpr int64_t kChunkTokens = 32;

struct DeltaChunk {
  int64_t begin;
  int64_t length;  ///< up to kChunkTokens
  int64_t parent;  ///< an index among the chunks of its tree, or -1
};

/// The inputs of one value head of the delta rule, or their gradients, as pointers into the first row.
struct DeltaOperands {
  float* query;
  float* key;
  float* value;
  float* log_decay;
  float* beta;
};

/// One value head on one tree of a stream.
struct DeltaHead {
  DeltaOperands in;
  int64_t stride;       ///< the row stride of the queries, keys and values
  int64_t value_heads;  ///< a row has this many decays, betas and outputs
  int64_t key_width;
  int64_t value_width;
  std::span<const DeltaChunk> chunks;
};

void delta_rule(const DeltaHead& head, float* out);
/// Adds to the gradients of the queries and keys, which several value heads share, and overwrites the others.
void delta_rule_backward(const DeltaHead& head, const float* d_out, const DeltaOperands& gradients);

/// Decodes `size` values from the flat place `begin` on. With 4 bits, that must be the start of a block.
void dequantize(const QuantizedCodes& matrix, int64_t begin, int64_t size, float* out);

void dropout(const float* x, int64_t width, int64_t dropout_key, DropoutMask mask, float* out);

float largest_of(const float* logits, int64_t width);
/// Returns the sum of `exp(scale * (logits - shift))`, and writes its terms to `out` unless that is null.
double exponentials(const float* logits, int64_t width, float shift, float scale, float* out);
float log_sum_exp(const float* logits, int64_t width);
/// Overwrites `logits` with `scale * softmax(logits)`.
void scaled_softmax(float* logits, int64_t width, float log_sum, float scale);

/// One row of ops::divergence(). It overwrites both rows of logits. `upstream` is null for no gradient.
void divergence(float* logits, float* teacher_logits, int64_t width, const DivergenceSettings& settings,
                const float* upstream, float* figures);

double sum_of_squares(const float* values, int64_t size);
/// Applies one AdamW step, and zeroes `gradient`.
void adamw(float* weight, float* gradient, float* first, float* second, int64_t size, const AdamWStep& step);
/// The same with 8-bit moments, on whole blocks.
void adamw_8bit(float* weight, float* gradient, MomentCodes first, MomentCodes second, int64_t size,
                const AdamWStep& step);

/// Adds `factor * unit` to `sum` if the factor is above 0, and zeroes `unit`.
void add_and_zero(float* sum, float* unit, int64_t size, float factor);
inline constexpr int64_t kNoiseWords = 2048;
/// Adds Gaussian noise to at most kNoiseWords values. `words` must hold kNoiseWords even for fewer values.
void add_normals(float* values, int64_t size, const uint64_t* words, double deviation);

}  // namespace prefopt::ops::cpu
