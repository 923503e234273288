#include "model/delta_net.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/softplus.h>

#include "model/mlp.h"
#include "ops/convolution.h"
#include "ops/dispatch.h"
#include "ops/swiglu.h"

namespace prefopt {
namespace {

/// Scales each head to a length of `length`. An L2 norm is an RMSNorm with other constants.
Norm l2_norm(int64_t width, double length) {
  constexpr double kEpsilon = 1e-6;
  return {width, {kEpsilon / static_cast<double>(width), static_cast<float>(length / std::sqrt(width))}};
}

/// What a text that is being decoded has left behind.
struct RecurrentState {
  at::Tensor recent;  ///< the convolution's last inputs, one fewer than its taps
  at::Tensor states;
};

}  // namespace

struct DeltaNet::Saved {
  at::Tensor projected;  ///< all from here to the delta rule is cheap, so it is recomputed
  at::Tensor out;        ///< the delta rule's
  ops::Bottlenecks in_bottlenecks;
  ops::Bottlenecks out_bottlenecks;
};

/// Views of the input projection's output, or of its gradient.
struct DeltaNet::Columns {
  Columns(const at::Tensor& projected, const ops::DeltaHeads& heads)
      : qkv(projected.narrow(1, 0, heads.qkv())),
        gate(projected.narrow(1, heads.qkv(), heads.values())),
        beta(projected.narrow(1, -2 * heads.value, heads.value)),
        step(projected.narrow(1, -heads.value, heads.value)) {}

  at::Tensor qkv;
  at::Tensor gate;
  at::Tensor beta;  ///< before its sigmoid
  at::Tensor step;  ///< before its bias and softplus
};

struct DeltaNet::Prepared {
  ops::DeltaInputs inputs;
  at::Tensor queries_before_norm;
  at::Tensor keys_before_norm;
  at::Tensor step;  ///< with its bias
  at::Tensor rate;  ///< [value heads], below zero
};

struct DeltaNet::Gated {
  at::Tensor gate_up;  ///< the gate beside the normed output, as SwiGLU takes them
  at::Tensor before_norm;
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
      out_norm_(block, "linear_attn.norm", spec.heads.value_width, {spec.epsilon}),
      out_(block.add_projection({{{"linear_attn.out_proj", spec.hidden}}, spec.heads.values()})) {}

DeltaNet::Prepared DeltaNet::prepare(at::Tensor mixed, const Columns& projected,
                                     const BlockContext& block) const {
  const int64_t keys = spec_.heads.keys();
  Prepared prepared{{},
                    query_norm_.apply_to_heads(mixed.narrow(1, 0, keys), block),
                    key_norm_.apply_to_heads(mixed.narrow(1, keys, keys), block),
                    ops::widen(projected.step).add(block[step_bias_].value),
                    ops::widen(block[log_rate_].value).exp().neg_()};
  prepared.inputs = {std::move(mixed), at::softplus(prepared.step).mul_(prepared.rate),
                     ops::widen(projected.beta).sigmoid()};
  return prepared;
}

DeltaNet::Gated DeltaNet::gate(const at::Tensor& out, const Columns& projected,
                               const BlockContext& block) const {
  const at::Tensor gate_up = at::cat({projected.gate, out}, 1);
  return {gate_up, out_norm_.apply_to_heads(gate_up.slice(1, out.size(1)), block)};
}

at::Tensor DeltaNet::forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                             Output output) const {
  const ops::Kernels kernels = block.stream.kernels;
  Saved& kept = saved.emplace<Saved>(Saved());
  kept.projected = block.linear(in_, x, &kept.in_bottlenecks);
  const Columns projected(kept.projected, spec_.heads);
  kept.out = ops::delta_rule(
      kernels,
      prepare(ops::convolution(kernels, projected.qkv, block[convolution_].value, block.tree()), projected,
              block)
          .inputs,
      spec_.heads, block.tree());
  if (output == Output::unused) return {};
  return block.linear(out_, ops::swiglu(kernels, gate(kept.out, projected, block).gate_up),
                      &kept.out_bottlenecks);
}

at::Tensor DeltaNet::backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                              const BlockContext& block) const {
  const ops::Kernels kernels = block.stream.kernels;
  const ops::DeltaHeads& heads = spec_.heads;
  auto& kept = std::any_cast<Saved&>(saved);
  const at::Tensor d_joined = kept.projected.new_empty(kept.projected.sizes());
  const Columns projected(kept.projected, heads), d_projected(d_joined, heads);

  // 1. The output projection, the gate and the norm: [tokens, hidden] to [tokens, values]. The gradients
  // overwrite the gate and what it multiplies.
  Gated gated = gate(std::exchange(kept.out, {}), projected, block);
  ops::swiglu_backward(
      kernels, block.linear_backward(out_, d_out, ops::swiglu(kernels, gated.gate_up), kept.out_bottlenecks),
      gated.gate_up);
  d_projected.gate.copy_(gated.gate_up.narrow(1, 0, heads.values()));
  at::Tensor d_recurrence = gated.gate_up.slice(1, heads.values()).contiguous();
  out_norm_.backward_through_heads(d_recurrence, gated.before_norm, block);
  gated = {};

  // 2. The delta rule. A shared prefix's state gets the sum over all that follows it.
  const Prepared prepared = prepare(
      ops::convolution(kernels, projected.qkv, block[convolution_].value, block.tree()), projected, block);
  const ops::DeltaInputs& inputs = prepared.inputs;
  const ops::DeltaInputs d_inputs =
      ops::delta_rule_backward(kernels, std::exchange(d_recurrence, {}), inputs, heads, block.tree());

  // 3. The betas and the decays, each [tokens, value heads].
  d_projected.beta.copy_(inputs.beta.neg().add_(1).mul_(inputs.beta).mul_(d_inputs.beta));
  const at::Tensor d_step = prepared.step.sigmoid().mul_(prepared.rate).mul_(d_inputs.log_decay);
  d_projected.step.copy_(d_step);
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
  const int64_t earlier = spec_.taps - 1;
  const Columns projected(block.linear(in_, x), spec_.heads);
  const auto state_of = [&](size_t text) -> RecurrentState& {
    std::any& state = pass.texts[text]->states[this];
    if (!state.has_value()) state = RecurrentState{x.new_zeros({earlier, spec_.heads.qkv()}), {}};
    return std::any_cast<RecurrentState&>(state);
  };

  // 1. One convolution serves all texts, since each text's new inputs follow its own recent ones.
  std::vector<at::Tensor> parts;
  for (size_t text = 0; const ops::CachedPiece& piece : pass.pieces)
    parts.insert(parts.end(), {state_of(text++).recent, projected.qkv.narrow(0, piece.begin, piece.count)});
  const at::Tensor inputs = at::cat(std::exchange(parts, {}));
  const at::Tensor mixed = ops::convolution(kernels, inputs, block[convolution_].value,
                                            ops::TokenTree::chain(inputs.size(0), x.device()));
  for (int64_t text = 0; const ops::CachedPiece& piece : pass.pieces) {
    const int64_t first = piece.begin + text * earlier;
    parts.push_back(mixed.narrow(0, first + earlier, piece.count));
    state_of(text++).recent = inputs.narrow(0, first + piece.count, earlier).clone();
  }

  // 2. The delta rule, on each text's own state.
  const ops::DeltaInputs all = prepare(at::cat(std::exchange(parts, {})), projected, block).inputs;
  for (size_t text = 0; const auto& [begin, count, places] : pass.pieces) {
    const ops::DeltaInputs own{all.qkv.narrow(0, begin, count), all.log_decay.narrow(0, begin, count),
                               all.beta.narrow(0, begin, count)};
    at::Tensor& states = state_of(text++).states;
    parts.push_back(count == 1 ? ops::delta_rule_step(own, spec_.heads, states)
                               : ops::chunked_delta_rule(kernels, own, spec_.heads,
                                                         ops::TokenTree::chain(count, x.device()), &states));
  }
  return block.linear(out_, ops::swiglu(kernels, gate(at::cat(parts), projected, block).gate_up));
}

DecodingBytes DeltaNet::decoding_bytes(const Execution& execution) const {
  const ScratchBytes chunked = scratch_bytes({execution.type, execution.on_gpu, false});
  return {.per_text = spec_.heads.values() * spec_.heads.key_width * Execution::kFloatBytes +
                      spec_.taps * spec_.heads.qkv() * execution.element_bytes(),
          .scratch = DecodingBytes::kPieceTokens * chunked.per_token + chunked.per_sequence};
}

int64_t DeltaNet::projected_width() const {
  return spec_.heads.qkv() + spec_.heads.values() + 2 * spec_.heads.value;
}

int64_t DeltaNet::saved_elements() const { return projected_width() + spec_.heads.values(); }

ScratchBytes DeltaNet::scratch_bytes(const Execution& execution) const {
  constexpr int64_t kWide = Execution::kFloatBytes;
  const ops::DeltaHeads& heads = spec_.heads;
  const int64_t element = execution.element_bytes();
  const int64_t state = heads.key_width * heads.value_width;
  // The projection's gradient, and the delta rule's inputs with their gradients.
  const int64_t around = (projected_width() + 2 * heads.qkv() + 2 * heads.keys()) * element;
  if (execution.fused && !execution.on_gpu) {
    // Each thread holds one head's states. In bf16 the convolution takes its plain version.
    const int64_t states = 2 * state / ops::TokenTree::chunk_size_for(ops::Kernels::cpu);
    return {around + (states + (execution.widens() ? 4 * heads.qkv() : 0)) * kWide};
  }
  // All chunks are at work at once, each with three states, and a branch may leave two chunks nearly empty.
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
