#include "model/layer.h"

#include "ops/rms_norm.h"
#include "ops/swiglu.h"

namespace prefopt {

int64_t LayerActivations::elements_per_row(const ModelSpec& spec) {
  return 2 * spec.hidden + 2 * (spec.heads + spec.key_value_heads) * spec.head_width + spec.heads +
         2 * spec.intermediate;
}

Layer::Layer(const ModelSpec& spec, const Parameters& parameters, int64_t index, ops::Kernels kernels)
    : kernels_(kernels), epsilon_(spec.norm_epsilon), rotated_heads_(spec.heads + spec.key_value_heads) {
  const std::string prefix = layer_prefix(index);
  const auto projection = [&](const std::string& first, const std::string& last) {
    return ops::Projection{parameters.joined(prefix + first + ".weight", prefix + last + ".weight"),
                           parameters.joined(prefix + first + ".bias", prefix + last + ".bias")};
  };
  input_norm_ = parameters.weight(prefix + "input_layernorm.weight");
  qkv_ = projection("self_attn.q_proj", "self_attn.v_proj");
  attention_out_ = projection("self_attn.o_proj", "self_attn.o_proj");
  middle_norm_ = parameters.weight(prefix + "post_attention_layernorm.weight");
  gate_up_ = projection("mlp.gate_proj", "mlp.up_proj");
  down_ = projection("mlp.down_proj", "mlp.down_proj");
}

LayerActivations Layer::activate(const Residual& input, const LayerContext& context) const {
  const ops::Normed first =
      ops::add_rms_norm(kernels_, input.stream, input.branch, input_norm_.value, epsilon_);
  const at::Tensor qkv = ops::linear(kernels_, first.normed, qkv_);
  ops::rope(kernels_, qkv, rotated_heads_, context.angles);
  const ops::Attended attended = context.attention->forward(qkv);
  const at::Tensor branch = ops::linear(kernels_, attended.out, attention_out_);
  const ops::Normed second = ops::add_rms_norm(kernels_, first.sum, branch, middle_norm_.value, epsilon_);
  return {first.sum, qkv, attended, second.sum, ops::linear(kernels_, second.normed, gate_up_)};
}

Residual Layer::output(const LayerActivations& activations) const {
  return {activations.middle, ops::linear(kernels_, ops::swiglu(kernels_, activations.gate_up), down_)};
}

at::Tensor Layer::normalize(const at::Tensor& x, const Weight& norm) const {
  return ops::add_rms_norm(kernels_, x, {}, norm.value, epsilon_).normed;
}

at::Tensor Layer::backward(const at::Tensor& d_output, LayerActivations activations,
                           const LayerContext& context) const {
  if (!activations.qkv.defined()) activations = activate({activations.input, {}}, context);
  const auto& [input, qkv, attended, middle, gate_up] = activations;

  ops::swiglu_backward(
      kernels_, ops::linear_backward(kernels_, d_output, ops::swiglu(kernels_, gate_up), down_), gate_up);
  const at::Tensor d_second =
      ops::linear_backward(kernels_, gate_up, normalize(middle, middle_norm_), gate_up_);
  const at::Tensor d_middle =
      ops::add_rms_norm_backward(kernels_, d_second, d_output, middle, middle_norm_, epsilon_);

  const at::Tensor d_attended = ops::linear_backward(kernels_, d_middle, attended.out, attention_out_);
  const at::Tensor d_qkv = context.attention->backward(d_attended, qkv, attended);
  ops::rope_backward(kernels_, d_qkv, rotated_heads_, context.angles);
  const at::Tensor d_first = ops::linear_backward(kernels_, d_qkv, normalize(input, input_norm_), qkv_);
  return ops::add_rms_norm_backward(kernels_, d_first, d_middle, input, input_norm_, epsilon_);
}

}  // namespace prefopt
