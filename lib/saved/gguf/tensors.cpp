#include "saved/gguf/tensors.h"

#include "base/text/unicode.h"

namespace prefopt::gguf {
namespace {

/// llama.cpp's name for each module of a layer. Two names split the module's outputs into halves.
const std::map<std::string, std::vector<std::string>>& layer_names() {
  static const std::map<std::string, std::vector<std::string>> names{
      {"input_layernorm", {"attn_norm"}},
      {"post_attention_layernorm", {"post_attention_norm"}},
      {"pre_feedforward_layernorm", {"ffn_norm"}},
      {"post_feedforward_layernorm", {"post_ffw_norm"}},
      {"self_attn.q_proj", {"attn_q"}},
      {"self_attn.k_proj", {"attn_k"}},
      {"self_attn.v_proj", {"attn_v"}},
      {"self_attn.qkv_proj", {"attn_qkv"}},
      {"self_attn.o_proj", {"attn_output"}},
      {"self_attn.q_norm", {"attn_q_norm"}},
      {"self_attn.k_norm", {"attn_k_norm"}},
      {"mlp.gate_proj", {"ffn_gate"}},
      {"mlp.up_proj", {"ffn_up"}},
      {"mlp.gate_up_proj", {"ffn_up"}},
      {"mlp.down_proj", {"ffn_down"}},
      {"mlp.gate", {"ffn_gate_inp"}},
      {"mlp.router", {"ffn_gate_inp"}},
      {"mlp.experts.gate_up_proj", {"ffn_gate_exps", "ffn_up_exps"}},
      {"mlp.experts.down_proj", {"ffn_down_exps"}},
      {"mlp.shared_expert.gate_proj", {"ffn_gate_shexp"}},
      {"mlp.shared_expert.up_proj", {"ffn_up_shexp"}},
      {"mlp.shared_expert.down_proj", {"ffn_down_shexp"}},
      {"mlp.shared_expert_gate", {"ffn_gate_inp_shexp"}},
      {"shared_mlp.input_linear", {"ffn_gate", "ffn_up"}},
      {"shared_mlp.output_linear", {"ffn_down"}},
      {"linear_attn.in_proj_qkv", {"attn_qkv"}},
      {"linear_attn.in_proj_z", {"attn_gate"}},
      {"linear_attn.in_proj_b", {"ssm_beta"}},
      {"linear_attn.in_proj_a", {"ssm_alpha"}},
      {"linear_attn.conv1d", {"ssm_conv1d"}},
      {"linear_attn.A_log", {"ssm_a"}},
      {"linear_attn.dt_bias", {"ssm_dt"}},
      {"linear_attn.norm", {"ssm_norm"}},
      {"linear_attn.out_proj", {"ssm_out"}},
  };
  return names;
}

/// Splits `dimension` into [outer, first, second, inner], and swaps `first` and `second`.
at::Tensor interleave(const at::Tensor& values, int64_t dimension, int64_t first, int64_t second,
                      int64_t inner) {
  return values.unflatten(dimension, {-1, first, second, inner})
      .transpose(dimension + 1, dimension + 2)
      .flatten(dimension, dimension + 3);
}

/// Reorders DeltaNet's value heads, which come last in their dimension, from grouped to tiled. llama.cpp
/// repeats the key heads as a whole, whereas transformers repeats each head.
at::Tensor tile_value_heads(at::Tensor values, const std::string& module, const ops::DeltaHeads& heads) {
  const int64_t dimension = module.ends_with("out_proj") ? 1 : 0;
  const int64_t width = values.size(dimension) == heads.value ? 1 : heads.value_width;
  const at::Tensor part = values.slice(dimension, values.size(dimension) - heads.value * width);
  part.copy_(interleave(part, dimension, heads.key, heads.value / heads.key, width).clone());
  return values;
}

at::Tensor arrange(at::Tensor values, const std::string& module, const ModelSpec& spec,
                   const Description& model) {
  if (module == "linear_attn.norm") return values;
  if (module.ends_with("norm")) values.add_(spec.norm.offset);
  if (module == "self_attn.q_norm") values.mul_(model.query_factor);
  if (module == "linear_attn.A_log") values.exp_().neg_();
  if (module.starts_with("linear_attn.")) return tile_value_heads(values, module, spec.delta_heads);
  if (model.target.interleaves_rope && (module == "self_attn.q_proj" || module == "self_attn.k_proj"))
    return interleave(values, 0, 2, model.heads.width / 2, 1);
  return values;
}

/// A parameter's name, split into its module and its layer.
struct SplitName {
  SplitName(const std::string& name, const ModelSpec& spec)
      : module(name.starts_with(spec.prefix) ? name.substr(spec.prefix.size()) : name),
        is_bias(name.ends_with("bias")) {
    if (module.ends_with(".weight") || module.ends_with(".bias")) module.resize(module.rfind('.'));
    constexpr std::string_view kLayers = "layers.";
    if (!module.starts_with(kLayers)) return;
    const size_t dot = module.find('.', kLayers.size());
    layer = module.substr(kLayers.size(), dot - kLayers.size());
    module = replace_all(module.substr(dot + 1), "block_sparse_moe.", "mlp.");
  }

  std::string module;
  std::string layer;  ///< empty outside the layers
  bool is_bias;
};

std::vector<std::string> gguf_names(const SplitName& name, const ModelSpec& spec, const Target& target) {
  if (name.module == "embed_tokens" && spec.tied && target.needs_own_head)
    return {"token_embd.weight", "output.weight"};
  if (name.module == "embed_tokens") return {"token_embd.weight"};
  if (name.layer.empty()) return {name.module == "norm" ? "output_norm.weight" : "output.weight"};
  if (name.is_bias && name.module != "linear_attn.dt_bias" && target.biases == Target::Biases::none)
    refuse("biases in its projections");
  // In a layer with only pre-norms, `post_attention_layernorm` is the norm before the MLP.
  const bool is_second_norm = name.module == "post_attention_layernorm" &&
                              spec.family->norms == Family::Norms::before &&
                              spec.family->style != Family::Style::qwen3_5;
  std::vector<std::string> names =
      layer_names().at(is_second_norm ? "pre_feedforward_layernorm" : name.module);
  for (std::string& each : names) {
    const char* ending = name.is_bias ? ".bias" : ".weight";
    each = fmt::format("blk.{}.{}{}", name.layer, each, each == "ssm_a" ? "" : ending);
  }
  return names;
}

}  // namespace

std::vector<Tensor> tensors_of(const ModelSpec& spec, const Description& model, const ParameterReader& read) {
  std::vector<Tensor> tensors = model.constants;
  const Layout layout = spec.layout();
  for (const Parameter& parameter : layout.parameters()) {
    const SplitName name(parameter.name, spec);
    const std::vector<std::string> names = gguf_names(name, spec, model.target);
    const bool is_halved = names.size() == 2 && !name.layer.empty();
    std::vector<int64_t> shape = parameter.shape;
    if (is_halved) shape[shape.size() - 2] /= 2;
    if (name.module == "linear_attn.conv1d") shape.erase(shape.begin() + 1);
    if (name.module == "mlp.shared_expert_gate") shape.erase(shape.begin());
    for (size_t part = 0; part < names.size(); ++part) {
      const auto values = [=, &spec, &model, &read] {
        const at::Tensor whole = arrange(read(parameter), name.module, spec, model);
        return is_halved ? whole.chunk(2, -2)[part] : whole;
      };
      const bool stays_f32 =
          names[part].ends_with("ffn_gate_inp.weight") || name.module == "linear_attn.conv1d";
      tensors.push_back({names[part], shape, values, stays_f32});
    }
  }
  return tensors;
}

}  // namespace prefopt::gguf
