#include "saved/gguf/tensors.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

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
      // gpt-oss
      {"self_attn.sinks", {"attn_sinks"}},
      // LFM2
      {"operator_norm", {"attn_norm"}},
      {"ffn_norm", {"ffn_norm"}},
      {"self_attn.q_layernorm", {"attn_q_norm"}},
      {"self_attn.k_layernorm", {"attn_k_norm"}},
      {"self_attn.out_proj", {"attn_output"}},
      {"conv.in_proj", {"shortconv.in_proj"}},
      {"conv.conv", {"shortconv.conv"}},
      {"conv.out_proj", {"shortconv.out_proj"}},
      {"feed_forward.w1", {"ffn_gate"}},
      {"feed_forward.w3", {"ffn_up"}},
      {"feed_forward.w2", {"ffn_down"}},
      // Gemma 4
      {"per_layer_input_gate", {"inp_gate"}},
      {"per_layer_projection", {"proj"}},
      {"post_per_layer_input_norm", {"post_norm"}},
      {"layer_scalar", {"layer_output_scale"}},
      {"pre_feedforward_layernorm_2", {"pre_ffw_norm_2"}},
      {"post_feedforward_layernorm_1", {"post_ffw_norm_1"}},
      {"post_feedforward_layernorm_2", {"post_ffw_norm_2"}},
      {"router.proj", {"ffn_gate_inp"}},
      {"router.scale", {"ffn_gate_inp.scale"}},
      {"router.per_expert_scale", {"ffn_down_exps.scale"}},
      {"experts.gate_up_proj", {"ffn_gate_up_exps"}},
      {"experts.down_proj", {"ffn_down_exps"}},
  };
  return names;
}

/// llama.cpp's name for each module outside the layers.
const std::map<std::string, std::string>& outer_names() {
  static const std::map<std::string, std::string> names{
      {"embed_tokens", "token_embd"},
      {"norm", "output_norm"},
      {"embedding_norm", "token_embd_norm"},
      {"lm_head", "output"},
      {"embed_tokens_per_layer", "per_layer_token_embd"},
      {"per_layer_model_projection", "per_layer_model_proj"},
      {"per_layer_projection_norm", "per_layer_proj_norm"},
  };
  return names;
}

enum class Direction : uint8_t { to_file, from_file };

/// The way in which one parameter is laid out in a GGUF file.
class Arrangement {
 public:
  Arrangement(const Parameter& parameter, const ModelSpec& spec, const Description& model)
      : spec_(spec),
        model_(model),
        module_(parameter.name.starts_with(spec.prefix) ? parameter.name.substr(spec.prefix.size())
                                                        : parameter.name),
        is_bias_(parameter.name.ends_with("bias")),
        is_norm_(parameter.kind == Parameter::Kind::norm),
        shape_(parameter.shape) {
    for (const std::string_view ending : {".weight", ".bias", "_proj_bias"}) {
      if (module_.ends_with(ending)) module_.resize(module_.find_last_of("._"));
    }
    if (constexpr std::string_view kLayers = "layers."; module_.starts_with(kLayers)) {
      const size_t dot = module_.find('.', kLayers.size());
      layer_ = module_.substr(kLayers.size(), dot - kLayers.size());
      module_ = replace_all(module_.substr(dot + 1), "block_sparse_moe.", "mlp.");
    }
    is_gpt_oss_expert_ = spec.family->style == Family::Style::gpt_oss && module_.starts_with("mlp.experts.");
    if (is_gpt_oss_expert_ && !is_bias_) std::swap(shape_[1], shape_[2]);
    if (module_ == "linear_attn.conv1d" || module_ == "conv.conv") shape_.erase(shape_.begin() + 1);
    if (module_ == "mlp.shared_expert_gate") shape_.erase(shape_.begin());
    if (is_halved()) shape_[outputs_dimension()] /= 2;
  }

  /// The shape of each of the parameter's tensors.
  [[nodiscard]] const std::vector<int64_t>& shape() const { return shape_; }
  /// Whether the parameter's outputs are split into two tensors.
  [[nodiscard]] bool is_halved() const { return !layer_.empty() && layer_names().at(module_).size() == 2; }
  [[nodiscard]] int64_t outputs_dimension() const { return module_.starts_with("mlp.experts.") ? 1 : 0; }

  [[nodiscard]] std::vector<std::string> names() const {
    if (module_ == "embed_tokens" && spec_.tied && model_.target.needs_own_head)
      return {"token_embd.weight", "output.weight"};
    if (layer_.empty()) return {outer_names().at(module_) + ".weight"};
    if (is_bias_ && module_ != "linear_attn.dt_bias" && model_.target.biases == Target::Biases::none)
      refuse("biases in its projections");
    // In most layers with only pre-norms, llama.cpp has another name for the norm before the MLP.
    const Family& family = *spec_.family;
    const bool is_second_norm =
        module_ == "post_attention_layernorm" && family.norms == Family::Norms::before &&
        family.style != Family::Style::qwen3_5 && family.style != Family::Style::gpt_oss;
    std::vector<std::string> names = layer_names().at(is_second_norm ? "pre_feedforward_layernorm" : module_);
    for (std::string& each : names) {
      const bool is_whole = each == "ssm_a" || each.ends_with(".scale");
      each = fmt::format("blk.{}.{}{}", layer_, each, is_whole ? "" : is_bias_ ? ".bias" : ".weight");
    }
    return names;
  }

  /// Converts a whole parameter, which it may overwrite.
  [[nodiscard]] at::Tensor to_file(at::Tensor values) const {
    if (is_gpt_oss_expert_ && !is_bias_) values = values.mT();
    if (adds_offset()) values.add_(spec_.norm.offset);
    scale_queries(values, 1);
    if (module_ == "linear_attn.A_log") values.exp_().neg_();
    return permuted(values, Direction::to_file);
  }

  /// The inverse of to_file().
  [[nodiscard]] at::Tensor from_file(at::Tensor values) const {
    values = permuted(values, Direction::from_file);
    if (module_ == "linear_attn.A_log") values.neg_().log_();
    scale_queries(values, -1);
    if (adds_offset()) values.sub_(spec_.norm.offset);
    return is_gpt_oss_expert_ && !is_bias_ ? values.mT() : values;
  }

  /// Converts a row of numbers for the parameter's inputs. Only DeltaNet's output projection reorders those.
  [[nodiscard]] at::Tensor by_input(const at::Tensor& numbers) const {
    return numbers.defined() && module_ == "linear_attn.out_proj"
               ? permuted(numbers.clone(), Direction::to_file)
               : numbers;
  }

 private:
  [[nodiscard]] bool adds_offset() const { return is_norm_ && module_ != "linear_attn.norm"; }

  void scale_queries(const at::Tensor& values, double power) const {
    if (module_ != spec_.family->names.query_norm) return;
    values.mul_(std::pow(model_.query_factor, power));
    values.slice(0, 0, model_.rotated).mul_(std::pow(model_.rotated_query_factor, power));
  }

  [[nodiscard]] at::Tensor permuted(at::Tensor values, Direction direction) const {
    // Splits `dimension` into [outer, first, second, inner], and swaps `first` and `second`.
    const auto interleaved = [&](const at::Tensor& part, int64_t dimension, int64_t first, int64_t second,
                                 int64_t inner) {
      if (direction == Direction::from_file) std::swap(first, second);
      return part.unflatten(dimension, {-1, first, second, inner})
          .transpose(dimension + 1, dimension + 2)
          .flatten(dimension, dimension + 3);
    };
    if (is_gpt_oss_expert_ && is_halved()) return interleaved(values, 1, shape_[1], 2, 1);
    if (model_.target.interleaves_rope && (module_ == "self_attn.q_proj" || module_ == "self_attn.k_proj"))
      return interleaved(values, 0, 2, model_.heads.width / 2, 1);
    if (!module_.starts_with("linear_attn.") || module_ == "linear_attn.norm") return values;

    // DeltaNet's value heads come last in their dimension. llama.cpp repeats the key heads as a whole,
    // whereas transformers repeats each head.
    const ops::DeltaHeads& heads = spec_.delta_heads;
    const int64_t dimension = module_.ends_with("out_proj") ? 1 : 0;
    const int64_t width = values.size(dimension) == heads.value ? 1 : heads.value_width;
    const at::Tensor part = values.slice(dimension, values.size(dimension) - heads.value * width);
    part.copy_(interleaved(part, dimension, heads.key, heads.value / heads.key, width).clone());
    return values;
  }

  const ModelSpec& spec_;
  const Description& model_;
  std::string module_;
  std::string layer_;  ///< empty outside the layers
  bool is_bias_;
  bool is_norm_;
  bool is_gpt_oss_expert_ = false;  ///< whether the matrices are transposed, with gate and up interleaved
  std::vector<int64_t> shape_;
};

}  // namespace

std::vector<Tensor> tensors_of(const Parameter& parameter, const ModelSpec& spec, const Description& model,
                               const ParameterReader& read, const at::Tensor& importance) {
  const Arrangement arrangement(parameter, spec, model);
  const std::vector<std::string> names = arrangement.names();
  // A parameter with two tensors is read once, and freed with the second.
  const auto held = std::make_shared<at::Tensor>();
  std::vector<Tensor> tensors;
  for (size_t part = 0; part < names.size(); ++part) {
    const auto values = [=, &read, is_last = part + 1 == names.size()] {
      if (!held->defined()) *held = arrangement.to_file(read(parameter));
      const at::Tensor whole = is_last ? std::exchange(*held, {}) : *held;
      return arrangement.is_halved() ? whole.chunk(2, arrangement.outputs_dimension())[part] : whole;
    };
    tensors.push_back(
        {names[part], arrangement.shape(), values, Type::f32, arrangement.by_input(importance)});
  }
  return tensors;
}

at::Tensor read_parameter(const Reader& file, const Parameter& parameter, const ModelSpec& spec,
                          const Description& model) {
  const Arrangement arrangement(parameter, spec, model);
  const std::vector<std::string> names = arrangement.names();
  at::Tensor values = file.read(names[0], arrangement.shape());
  if (arrangement.is_halved())
    values = at::cat({values, file.read(names[1], arrangement.shape())}, arrangement.outputs_dimension());
  return arrangement.from_file(values).reshape(parameter.shape);
}

at::Tensor read_codes(const Reader& file, const Parameter& parameter, const ModelSpec& spec,
                      const Description& model) {
  const Arrangement arrangement(parameter, spec, model);
  std::vector<at::Tensor> parts;
  for (const std::string& name : arrangement.names())
    parts.push_back(file.read_mxfp4(name, arrangement.shape()));
  // The gate's rows alternate with the up projection's.
  const at::Tensor blocks = at::stack(parts, 2).flatten(0, -2);
  // After its exponent, a block has its first 16 values in the low nibbles, and the others in the high ones.
  const at::Tensor bytes = blocks.slice(1, 1);
  const at::Tensor pairs = at::cat({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, 1).view({-1, 2});
  return pack_mxfp4(parameter.shape, pairs.select(1, 1).add(pairs.select(1, 0), 16),
                    blocks.select(1, 0).contiguous());
}

}  // namespace prefopt::gguf
