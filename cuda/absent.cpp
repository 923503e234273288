// Stubs of the kernels for a build without CUDA. Such a build refuses a GPU before it could call one.

#include <stdexcept>

#include "cuda/kernels.h"
#include "cuda/streams.h"

namespace prefopt::cuda {
namespace {

[[noreturn]] void absent() { throw std::logic_error("this build has no CUDA kernels"); }

}  // namespace

void add_rms_norm(Context, const void*, const void*, const void*, int64_t, int64_t, float, float, void*,
                  void*) {
  absent();
}
int64_t rms_norm_partials(int64_t, int64_t) { absent(); }
void add_rms_norm_backward(Context, const void*, const void*, const void*, const void*, int64_t, int64_t,
                           float, float, void*, float*) {
  absent();
}
void head_norm(Context, void*, HeadLayout, const void*, float, float, void*) { absent(); }
void head_norm_backward(Context, void*, HeadLayout, const void*, const void*, float, float, float*) {
  absent();
}
void rope(Context, void*, int64_t, int64_t, int64_t, int64_t, int64_t, const float*, const float*, float) {
  absent();
}
void merge_attention(Context, AttentionResult, AttentionResult, const int64_t*, int64_t, int64_t, int64_t,
                     void*, float*, float*) {
  absent();
}
void join_attention_gradients(Context, AttentionGradients, AttentionGradients, GatheredHeads, int64_t,
                              const float*, const float*, void*) {
  absent();
}
void swiglu(Context, const void*, int64_t, int64_t, ops::Gate, void*, const float*) { absent(); }
void gated_norm(Context, GatedNorm, void*) { absent(); }
int64_t gated_norm_partials(HeadLayout) { absent(); }
void gated_norm_backward(Context, GatedNorm, void*, void*, float*) { absent(); }
void dropout(Context, const void*, const int64_t*, int64_t, int64_t, ops::DropoutMask, void*) { absent(); }
void swiglu_backward(Context, const void*, int64_t, int64_t, ops::Gate, void*, const float*, float*) {
  absent();
}
void log_probs(Context, const void*, const int64_t*, int64_t, int64_t, int64_t, float, float*, float*) {
  absent();
}
void log_probs_backward(Context, const float*, const int64_t*, const float*, int64_t, int64_t, int64_t, float,
                        void*) {
  absent();
}
void convolution(Context, Convolution, const void*, void*) { absent(); }
void convolution_backward(Context, Convolution, const void*, const void*, float*, void*, float*) { absent(); }
void delta_rule(Context, const DeltaRule&, const DeltaArrays&, int*) { absent(); }
void delta_rule_backward(Context, const DeltaRule&, const DeltaArrays&, int*, const DeltaGradients&) {
  absent();
}
void multiply_grouped_rows(Context, const GroupedGemm&) { absent(); }
void multiply_grouped_depths(Context, const GroupedGemm&) { absent(); }
void collect_rows(Context, const void*, const int64_t*, int64_t, int64_t, int64_t, void*) { absent(); }
void attend_to_cache(Context, const CachedAttention&, void*) { absent(); }
void pick_tokens(Context, const void*, int64_t, const ops::Draw*, int64_t, double, double,
                 ops::PickedToken*) {
  absent();
}
void dequantize(Context, ops::QuantizedCodes, MatrixRun, void*) { absent(); }
int compute_capability() { absent(); }
void divergence(Context, void*, const void*, int64_t, int64_t, int64_t, const ops::DivergenceSettings&,
                const float*, float*) {
  absent();
}
int64_t square_partials(int64_t) { absent(); }
void sum_of_squares(void*, const float*, int64_t, double*) { absent(); }
void adamw(Context, float*, float*, float*, float*, void*, int64_t, const ops::AdamWStep&) { absent(); }
void adamw_8bit(Context, float*, float*, ops::MomentCodes, ops::MomentCodes, void*, int64_t,
                const ops::AdamWStep&) {
  absent();
}

std::shared_ptr<void> pin(void*, size_t) { absent(); }
std::shared_ptr<void> new_stream() { absent(); }
std::shared_ptr<void> new_event() { absent(); }
void copy_async(void*, void*, const void*, size_t) { absent(); }
void record_event(void*, void*) { absent(); }
void wait_for_event(void*, void*) { absent(); }
void synchronize(void*) { absent(); }

void add_and_zero(void*, float*, float*, int64_t, const float*) { absent(); }
void add_noise(void*, float*, int64_t, const uint32_t*, uint64_t, uint64_t, double) { absent(); }

}  // namespace prefopt::cuda
