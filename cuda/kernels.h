#pragma once

#include <cstdint>

#include "model/ops/head/divergence_settings.h"
#include "model/ops/kernel_records.h"
#include "model/ops/linear/dropout_mask.h"
#include "model/ops/linear/quantized_codes.h"
#include "model/ops/rowwise/gate.h"
#include "model/ops/update/adamw_step.h"

/// The CUDA kernels' launchers, on raw device pointers. Rows are contiguous unless a stride is given.
/// Arithmetic is float32 whatever the storage. Each launches on the given stream, allocates nothing and never
/// waits, so all can be captured in a graph.
namespace prefopt::cuda {

enum class Type : uint8_t { fp32, bf16 };

struct Context {
  Type type;     ///< the element type of every `void*` array
  void* stream;  ///< a cudaStream_t
};

/// The major number of the current GPU's compute capability.
int compute_capability();

/// Writes `x + branch` to `sum` unless `branch` is null, and the RMSNorm of the stored sum to `normed`.
void add_rms_norm(Context context, const void* x, const void* branch, const void* weight, int64_t rows,
                  int64_t width, float epsilon, float offset, void* sum, void* normed);
/// The number of partial sums of the norm weight's gradient. Atomics would not be deterministic.
int64_t rms_norm_partials(int64_t rows, int64_t width);
/// The backward of add_rms_norm(). `d_residual` may be null. Overwrites `d_weight_partials`, which is
/// [rms_norm_partials(rows, width), width].
void add_rms_norm_backward(Context context, const void* d_normed, const void* d_residual, const void* sum,
                           const void* weight, int64_t rows, int64_t width, float epsilon, float offset,
                           void* d_sum, float* d_weight_partials);

/// The layout of heads in memory. Each token has `heads` adjacent heads, and tokens lie `stride` apart.
struct HeadLayout {
  int64_t tokens;
  int64_t stride;
  int64_t heads;
  int64_t width;
};
/// Normalises each head in place, and saves its old values in the contiguous `input`.
void head_norm(Context context, void* values, HeadLayout layout, const void* weight, float epsilon,
               float offset, void* input);
/// Overwrites the result's gradient with the gradient of `input`. For the partials, each head is one row.
void head_norm_backward(Context context, void* gradient, HeadLayout layout, const void* input,
                        const void* weight, float epsilon, float offset, float* d_weight_partials);

/// Rotates the first `2 * half` values of the first `heads` heads in each row, in place. `cos` and `sin` are
/// [rows, half], by each row's position in its own sequence. A `direction` of -1 is the backward.
void rope(Context context, void* qkv, int64_t rows, int64_t width, int64_t heads, int64_t head_width,
          int64_t half, const float* cos, const float* sin, float direction);

/// One call of varlen attention: `out` is [tokens, heads, width], and `log_sums` [heads, tokens].
struct AttentionResult {
  const void* out;
  const float* log_sums;
};
/// The kernel of ops::merge_attention().
void merge_attention(Context context, AttentionResult own, AttentionResult trunks, const int64_t* has_trunk,
                     int64_t tokens, int64_t heads, int64_t width, void* out, float* log_sums,
                     float* trunk_log_sums);

/// The gradients from one call of varlen attention. Each is [tokens or gathered keys, heads, stored width].
struct AttentionGradients {
  const void* query;
  const void* key;
  const void* value;
};
struct GatheredHeads {
  int64_t tokens;
  int64_t query;
  int64_t key_value;
  int64_t width;
  int64_t stored_width;  ///< the width of a head with its zero padding
  int64_t own_keys;      ///< the keys of the first call; later copies are the trunks'
  const int64_t* copies;
  const int64_t* copy_offsets;
};
/// The kernel of ops::join_attention_gradients(). It sums in a fixed order. The pointers of `trunks` may be
/// null, and `half` is 0 without RoPE.
void join_attention_gradients(Context context, AttentionGradients own, AttentionGradients trunks,
                              GatheredHeads heads, int64_t half, const float* cos, const float* sin,
                              void* d_qkv);

/// Computes `activation(gate) * up` from `gate_up`, which is [rows, 2 * width]. `scales`, unless null,
/// has a factor for each row.
void swiglu(Context context, const void* gate_up, int64_t rows, int64_t width, ops::Gate form, void* out,
            const float* scales = nullptr);
/// Overwrites `gate_up` with its gradient. If `scales` is given, writes their gradient to `d_scales`.
void swiglu_backward(Context context, const void* d_out, int64_t rows, int64_t width, ops::Gate form,
                     void* gate_up, const float* scales = nullptr, float* d_scales = nullptr);

inline constexpr int kWidestGatedHead = 128;
/// The inputs of ops::gated_norm(). `layout` is for `gate` and its gradient. Other arrays are contiguous.
struct GatedNorm {
  HeadLayout layout;
  const void* x;
  const void* gate;
  const void* weight;
  float epsilon;
};
void gated_norm(Context context, GatedNorm norm, void* out);
int64_t gated_norm_partials(HeadLayout layout);
/// Replaces the output's gradient in `gradient` with the gradient of `x`. `d_weight_partials` is null or
/// [gated_norm_partials(), width].
void gated_norm_backward(Context context, GatedNorm norm, void* gradient, void* d_gate,
                         float* d_weight_partials);

inline constexpr int kMostTaps = 8;
/// The number of tokens in each partial sum of a convolution's weight gradient.
inline constexpr int64_t kConvolutionRows = 32;

/// A convolution along a tree. The last three members come from an ops::TokenTree.
struct Convolution {
  int64_t tokens;
  int64_t channels;
  int64_t stride;  ///< the row stride of `x` and of its gradient
  int64_t taps;
  bool has_silu;
  const float* weights;  ///< [taps, channels], from the tap that reads the token itself
  const int64_t* previous;
  const int64_t* children;
  const int64_t* first_children;
};
/// The kernel of ops::convolution().
void convolution(Context context, Convolution shape, const void* x, void* out);
/// The backward of convolution(). `d_sums` is scratch of [tokens, channels]. Unless `d_weight_partials` is
/// null, it gets one [taps, channels] for each kConvolutionRows tokens.
void convolution_backward(Context context, Convolution shape, const void* d_out, const void* x, float* d_sums,
                          void* d_x, float* d_weight_partials);

/// The fused delta rule takes keys and values of up to this width.
inline constexpr int kWidestDeltaHead = 128;
/// The floats of one head's stored state, whatever its widths. Their order is the kernel's own.
inline constexpr int64_t kDeltaStateSize = int64_t{kWidestDeltaHead} * kWidestDeltaHead;

/// The inputs of ops::delta_rule().
struct DeltaRule {
  int64_t tokens;
  int key_heads;
  int value_heads;
  int key_width;
  int value_width;
  const void* qkv;
  const float* log_decay;
  const float* beta;
  const ops::DeltaSegment* segments;
  int segment_count;
};
/// The arrays that the scans read and write. Each is [tokens, value heads, width] unless it says otherwise.
struct DeltaArrays {
  float* states;  ///< [any, value heads, kDeltaStateSize]
  void* out;      ///< the output, or in the backward its gradient
  float* errors;  ///< the forward writes them unless this is null, and the backward reads them
  // The backward's scratch.
  float* d_updates = nullptr;
  float* d_queries = nullptr;
  float* d_writes = nullptr;     ///< the gradient of the keys where they write the state
  float* d_reads = nullptr;      ///< the gradient of the keys where they read the state
  float* decay_terms = nullptr;  ///< [value heads, tokens]
};
struct DeltaGradients {
  void* qkv;
  float* log_decay;
  float* beta;
};
/// The kernel of ops::delta_rule(). `counters` holds 1 + segments * value heads zeros. It may be null if no
/// segment starts from the state that another one stores.
void delta_rule(Context context, const DeltaRule& rule, const DeltaArrays& arrays, int* counters);
/// The backward of delta_rule(). `counters` holds three times as many zeros as in the forward.
void delta_rule_backward(Context context, const DeltaRule& rule, const DeltaArrays& arrays, int* counters,
                         const DeltaGradients& gradients);

/// A matrix for each group, or with a `group_stride` of 0 one for all.
struct StridedMatrices {
  void* data;
  int64_t group_stride;
  int64_t row_stride;
  int64_t column_stride;
};
/// `out = scale * left @ right`, or `out += scale * left @ right`, for each group.
struct GroupedGemm {
  int groups;
  const int* offsets;  ///< the start of each group, and then the end of the last
  int rows;
  int columns;
  int depth;
  StridedMatrices left;
  StridedMatrices right;
  StridedMatrices out;
  float scale;
  bool accumulates;
};
/// Multiplies groups that divide the rows, each by its own `right`. The rows of `left` are contiguous, and so
/// are either the rows or the columns of `right`.
void multiply_grouped_rows(Context context, const GroupedGemm& gemm);
/// Multiplies groups that divide the depth, each into its own float32 `out`. The columns of `left` and the
/// rows of `right` are contiguous. An empty group's result is not written.
void multiply_grouped_depths(Context context, const GroupedGemm& gemm);

/// Writes each token's sum of its `each` rows, which `rows_of_tokens` lists.
void collect_rows(Context context, const void* rows, const int64_t* rows_of_tokens, int64_t tokens,
                  int64_t each, int64_t width, void* out);

inline constexpr int kWidestCachedHead = 512;
/// The inputs of ops::CachedAttention::attend().
struct CachedAttention {
  int query_heads;
  int key_value_heads;
  int width;
  int window;
  float scale;
  const void* qkv;
  const void* cache;
  const void* sinks;  ///< one for each query head, or null
  const int64_t* places;
  const ops::CachedQuery* queries;
  int64_t count;
};
/// Writes the rows of `out` that belong to the queries.
void attend_to_cache(Context context, const CachedAttention& call, void* out);

/// The kernel of ops::pick_tokens().
void pick_tokens(Context context, const void* logits, int64_t width, const ops::Draw* draws, int64_t count,
                 double temperature, double top_p, ops::PickedToken* picked);

/// Quantised matrices of one shape, whose bytes lie at equal distances.
struct MatrixRun {
  int64_t count = 1;
  int64_t byte_stride = 0;
  /// The offsets of a GroupedGemm, or null. The matrices of an empty group are left out.
  const int* offsets = nullptr;
  int64_t per_group = 1;
};
/// The kernel of ops::dequantize(). It stacks the matrices in `out`. The codes must be 16-byte aligned.
void dequantize(Context context, ops::QuantizedCodes first, MatrixRun run, void* out);

void dropout(Context context, const void* x, const int64_t* dropout_keys, int64_t rows, int64_t width,
             ops::DropoutMask mask, void* out);

/// Writes each row's target log-prob and log-sum-exp. The rows of `logits` start `stride` elements apart. A
/// `cap` above 0 first turns each logit into `cap * tanh(logit / cap)`.
void log_probs(Context context, const void* logits, const int64_t* targets, int64_t rows, int64_t width,
               int64_t stride, float cap, float* of_targets, float* log_sums);
/// Overwrites `logits` with their gradient.
void log_probs_backward(Context context, const float* d_log_probs, const int64_t* targets,
                        const float* log_sums, int64_t rows, int64_t width, int64_t stride, float cap,
                        void* logits);

int64_t square_partials(int64_t size);
/// Leaves the sum of squares as square_partials(size) partial sums.
void sum_of_squares(void* stream, const float* values, int64_t size, double* partials);

/// See ops::divergence(). `d_divergences` is null for no gradient.
void divergence(Context context, void* logits, const void* teacher_logits, int64_t rows, int64_t width,
                int64_t stride, const ops::DivergenceSettings& settings, const float* d_divergences,
                float* figures);

/// Clips, updates the master weights and moments, and zeroes the gradient. Any `copy` gets the new weights.
void adamw(Context context, float* weight, float* gradient, float* first, float* second, void* copy,
           int64_t size, const ops::AdamWStep& step);
/// The same with 8-bit moments, on whole blocks of 16-byte aligned arrays.
void adamw_8bit(Context context, float* weight, float* gradient, ops::MomentCodes first,
                ops::MomentCodes second, void* copy, int64_t size, const ops::AdamWStep& step);

/// Adds `*factor * unit` to `sum` if the factor is above 0, and zeroes `unit`.
void add_and_zero(void* stream, float* sum, float* unit, int64_t size, const float* factor);
/// The kernel of ops::add_noise(). `key` is eight words on the host.
void add_noise(void* stream, float* values, int64_t size, const uint32_t* key, uint64_t nonce,
               uint64_t first_block, double deviation);

}  // namespace prefopt::cuda
