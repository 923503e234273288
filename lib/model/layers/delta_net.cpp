#include "model/layers/delta_net.h"

#include <ATen/ops/softplus.h>

#include "model/ops/dispatch.h"
#include "model/ops/recurrent/convolution.h"
#include "model/ops/rowwise/gated_norm.h"

namespace prefopt {
namespace {

/// Returns a norm that scales each head to `length`. An L2 norm is an RMSNorm with other constants.
Norm l2_norm(int64_t width, double length) {
  constexpr double kEpsilon = 1e-6;
  return {width, {kEpsilon / static_cast<double>(width), static_cast<float>(length / std::sqrt(width))}};
}

}  // namespace

struct DeltaNet::Saved {
  at::Tensor projected;  ///< the steps from here to the delta rule are cheap, so they are recomputed
  at::Tensor out;        ///< the delta rule's output
  at::Tensor errors;     ///< the delta rule's errors, if its kernel keeps them
  ops::Bottlenecks in_bottlenecks;
  ops::Bottlenecks out_bottlenecks;
};

/// Views of the input projection's output, or of its gradient.
struct DeltaNet::Columns {
  Columns(const at::Tensor& projected, const ops::DeltaHeads& heads)
      : qkv(projected.narrow(1, 0, heads.qkv())),
        gate(projected.narrow(1, heads.qkv(), heads.values())),
        scalars(projected.slice(1, -2 * heads.value).unflatten(1, {2, -1}).transpose(0, 1)) {}

  at::Tensor qkv;
  at::Tensor gate;
  /// [2, tokens, value heads]: the betas before their sigmoid, and the steps before their bias and softplus.
  at::Tensor scalars;
};

struct DeltaNet::Prepared {
  ops::DeltaInputs inputs;
  at::Tensor queries_before_norm;
  at::Tensor keys_before_norm;
  at::Tensor step;  ///< the time step with its bias, before the softplus
  at::Tensor rate;  ///< [value heads], below zero
};

DeltaNet::DeltaNet(Block& block, const DeltaNetSpec& spec)
    : spec_(spec),
      in_(block.add_projection({{{"linear_attn.in_proj_qkv", spec.heads.qkv()},
                                 {"linear_attn.in_proj_z", spec.heads.values()},
                                 {"linear_attn.in_proj_b", spec.heads.value},
                                 {"linear_attn.in_proj_a", spec.heads.value}},
                                spec.hidden})),
      convolution_(block.add_tensor("linear_attn.conv1d.weight", {spec.heads.qkv(), 1, spec.taps},
                                    Parameter::Kind::matrix)),
      log_rate_(block.add_tensor("linear_attn.A_log", {spec.heads.value}, Parameter::Kind::scale)),
      step_bias_(block.add_tensor("linear_attn.dt_bias", {spec.heads.value}, Parameter::Kind::bias, true)),
      query_norm_(l2_norm(spec.heads.key_width, 1 / std::sqrt(spec.heads.key_width))),
      key_norm_(l2_norm(spec.heads.key_width, 1)),
      out_norm_(
          block.add_tensor("linear_attn.norm.weight", {spec.heads.value_width}, Parameter::Kind::norm, true)),
      out_(block.add_projection({{{"linear_attn.out_proj", spec.hidden}}, spec.heads.values()})) {}

at::Tensor DeltaNet::convolve(const Columns& projected, const BlockContext& block) const {
  return ops::convolution(block.stream.kernels, projected.qkv, block[convolution_].value,
                          block.tree().previous);
}

DeltaNet::Prepared DeltaNet::prepare(at::Tensor mixed, const Columns& projected,
                                     const BlockContext& block) const {
  const int64_t keys = spec_.heads.keys();
  const at::Tensor scalars =
      mixed.new_empty(projected.scalars.sizes(), ops::wide_type(mixed)).copy_(projected.scalars);
  Prepared prepared{{},
                    query_norm_.apply_to_heads(mixed.narrow(1, 0, keys), block),
                    key_norm_.apply_to_heads(mixed.narrow(1, keys, keys), block),
                    scalars[1].add_(block[step_bias_].value),
                    ops::widen(block[log_rate_].value).exp().neg_()};
  prepared.inputs = {std::move(mixed), at::softplus(prepared.step).mul_(prepared.rate),
                     scalars[0].sigmoid_()};
  return prepared;
}

at::Tensor DeltaNet::gated(const at::Tensor& out, const Columns& projected, const BlockContext& block) const {
  return ops::gated_norm(block.stream.kernels, out, projected.gate, block[out_norm_].value, spec_.epsilon);
}

at::Tensor DeltaNet::forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                             Output output) const {
  const ops::Kernels kernels = block.stream.kernels;
  Saved& kept = saved.emplace<Saved>(Saved());
  kept.projected = block.linear(in_, x, &kept.in_bottlenecks);
  const Columns projected(kept.projected, spec_.heads);
  kept.out = ops::delta_rule(kernels, prepare(convolve(projected, block), projected, block).inputs,
                             spec_.heads, block.tree(), &kept.errors);
  if (output == Output::unused) return {};
  return block.linear(out_, gated(kept.out, projected, block), &kept.out_bottlenecks);
}

at::Tensor DeltaNet::backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                              const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  const ops::DeltaHeads& heads = spec_.heads;
  auto& kept = std::any_cast<Saved&>(saved);
  const at::Tensor d_joined = kept.projected.new_empty(kept.projected.sizes());
  const Columns projected(kept.projected, heads), d_projected(d_joined, heads);

  // 1. The output projection, the gate and the norm: [tokens, hidden] to [tokens, values].
  at::Tensor d_recurrence =
      block.linear_backward(out_, d_out, gated(kept.out, projected, block), kept.out_bottlenecks);
  ops::gated_norm_backward(kernels, d_recurrence, std::exchange(kept.out, {}), projected.gate,
                           block[out_norm_], spec_.epsilon, d_projected.gate);

  // 2. The delta rule. A shared prefix's state sums the gradients of all its continuations.
  const Prepared prepared = prepare(convolve(projected, block), projected, block);
  const ops::DeltaInputs& inputs = prepared.inputs;
  const ops::DeltaInputs d_inputs = ops::delta_rule_backward(kernels, std::exchange(d_recurrence, {}), inputs,
                                                             heads, block.tree(), std::move(kept.errors));

  // 3. The betas and the decays, each [tokens, value heads].
  d_projected.scalars[0].copy_(inputs.beta.neg().add_(1).mul_(inputs.beta).mul_(d_inputs.beta));
  const at::Tensor d_step = prepared.step.sigmoid().mul_(prepared.rate).mul_(d_inputs.log_decay);
  d_projected.scalars[1].copy_(d_step);
  if (block[log_rate_].gradient.defined()) {
    block[log_rate_].gradient.add_(d_inputs.log_decay.mul(inputs.log_decay).sum(0));
    block[step_bias_].gradient.add_(d_step.sum(0));
  }

  // 4. The L2 norms, the convolution and the input projection, to [tokens, hidden].
  query_norm_.backward_through_heads(d_inputs.qkv.narrow(1, 0, heads.keys()), prepared.queries_before_norm,
                                     block);
  key_norm_.backward_through_heads(d_inputs.qkv.narrow(1, heads.keys(), heads.keys()),
                                   prepared.keys_before_norm, block);
  ops::convolution_backward(kernels, d_inputs.qkv, projected.qkv, block[convolution_], block.tree(),
                            d_projected.qkv);
  return block.linear_backward(in_, d_joined, x, kept.in_bottlenecks);
}

at::Tensor DeltaNet::decode(const at::Tensor& x, const BlockContext& block, const DecodingPass& pass) const {
  const ops::Kernels kernels = block.stream.kernels;
  DecodingCache::Tensors& cache = pass.cache.layers[this];
  if (!cache.states.defined()) {
    cache.recent_inputs = pass.cache.new_states({spec_.taps - 1, spec_.heads.qkv()}, x.options());
    cache.states = pass.cache.new_states({ops::delta_state_size(kernels, spec_.heads)},
                                         x.options().dtype(ops::wide_type(x)));
  }
  const Columns projected(block.linear(in_, x), spec_.heads);
  const at::Tensor mixed =
      pass.recurrence->convolution(projected.qkv, block[convolution_].value, cache.recent_inputs);
  const at::Tensor out =
      pass.recurrence->delta_rule(prepare(mixed, projected, block).inputs, spec_.heads, cache.states);
  return block.linear(out_, gated(out, projected, block));
}

DecodingBytes DeltaNet::decoding_bytes(const Execution& execution) const {
  const bool is_fused = takes_cuda_kernel(execution);
  const ScratchBytes chunked = scratch_bytes({execution.type, execution.on_gpu, false});
  return {
      .per_text = ops::delta_state_size(is_fused ? ops::Kernels::cuda : ops::Kernels::plain, spec_.heads) *
                      Execution::kFloatBytes +
                  spec_.taps * spec_.heads.qkv() * execution.element_bytes(),
      .scratch = is_fused ? 0
                          : DecodingBytes::piece_tokens(execution.takes_cuda_kernels()) * chunked.per_token +
                                chunked.per_sequence};
}

int64_t DeltaNet::projected_width() const {
  return spec_.heads.qkv() + spec_.heads.values() + 2 * spec_.heads.value;
}

int64_t DeltaNet::saved_elements() const { return projected_width() + spec_.heads.values(); }

int64_t DeltaNet::extra_saved_bytes(const Execution& execution) const {
  return takes_cuda_kernel(execution) ? spec_.heads.values() * Execution::kFloatBytes : 0;
}

ScratchBytes DeltaNet::scratch_bytes(const Execution& execution) const {
  constexpr int64_t kWide = Execution::kFloatBytes;
  const ops::DeltaHeads& heads = spec_.heads;
  const int64_t element = execution.element_bytes();
  const int64_t state = heads.key_width * heads.value_width;
  // The projection's gradient, and the delta rule's inputs with their gradients.
  const int64_t around = (projected_width() + 2 * heads.qkv() + 2 * heads.keys()) * element;
  if (takes_cuda_kernel(execution)) {
    // The scans' results or the convolution's sums, and a state for each segment.
    return {.per_token =
                around + std::max(heads.values() + 3 * heads.value * heads.key_width, heads.qkv()) * kWide,
            .per_sequence = 2 * ops::delta_state_size(ops::Kernels::cuda, heads) * kWide};
  }
  if (execution.fused && !execution.on_gpu) {
    // Each thread holds one head's states. In bf16 the kernels work on float32 copies.
    const int64_t states = 2 * state / ops::TokenTree::chunk_size_for(ops::Kernels::cpu);
    return {around + (states + (execution.widens() ? 4 * heads.qkv() : 0)) * kWide};
  }
  // All chunks run at once, each with three states, and a branch may leave two chunks nearly empty.
  constexpr int64_t kChunk = ops::TokenTree::chunk_size_for(ops::Kernels::plain);
  const int64_t chunked =
      heads.value * (8 * heads.key_width + 4 * heads.value_width + 6 * kChunk + 3 * state / kChunk) * kWide;
  return {.per_token = around + chunked, .per_sequence = 2 * kChunk * chunked};
}

int64_t DeltaNet::weight_macs() const {
  return spec_.hidden * (projected_width() + spec_.heads.values()) + spec_.taps * spec_.heads.qkv();
}

int64_t DeltaNet::mixing_macs(int64_t length) const {
  // A key reads the state and writes it, and a query reads it.
  return 3 * length * spec_.heads.values() * spec_.heads.key_width;
}

}  // namespace prefopt
