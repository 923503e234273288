#include "model/families/layer_builder.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/text/unicode.h"
#include "cuda/kernels.h"
#include "model/families/config_fields.h"
#include "model/families/layer_kinds.h"
#include "model/layers/delta_net.h"
#include "model/layers/mixture.h"
#include "model/layers/per_layer_input.h"
#include "model/layers/short_convolution.h"

namespace prefopt {
namespace {

ops::Gate parse_gate(const Family& family, const Json& config) {
  if (family.style == Family::Style::gpt_oss) {
    return {.linear = factor_field(config, "swiglu_alpha", 1.702),
            .limit = static_cast<float>(factor_field(config, "swiglu_limit", 7)),
            .up_offset = 1,
            .is_interleaved = true};
  }
  if (family.style == Family::Style::lfm2) return {};
  const char* key = family.is_gemma() ? "hidden_activation" : "hidden_act";
  const auto name = member_or<std::string>(config, key, family.is_gemma() ? "gelu_pytorch_tanh" : "silu");
  if (name == "silu" || name == "swish") return {};
  const bool takes_gelu = family.style != Family::Style::qwen3_5;
  if (takes_gelu && (name == "gelu_pytorch_tanh" || name == "gelu_new")) return ops::kTanhGelu;
  throw InputError("\"{}\": \"{}\" is not supported (supported: silu{})", key, excerpt(name),
                   takes_gelu ? ", gelu_pytorch_tanh" : "");
}

class LayerBuilder {
 public:
  LayerBuilder(ModelSpec& model, const Json& config, int64_t max_length)
      : model_(model),
        family_(*model.family),
        config_(config),
        max_length_(max_length),
        gate_(parse_gate(family_, config)) {}

  /// Adds one layer. Parameters must be declared in the order of use, which a braced list preserves.
  void add(const LayerKind& kind) {
    using Norms = Family::Norms;
    const int64_t number = model_.layer_count();
    Block& block = model_.blocks.emplace_back(model_.layer_prefix(number));
    const auto norm = [&](bool exists, const char* name) {
      return exists ? Norm(block, name, model_.hidden, model_.norm) : Norm();
    };
    const bool before = family_.norms != Norms::after, after = family_.norms != Norms::before;
    Layer layer{{
        {norm(before, family_.names.first_norm),
         kind.is_recurrent ? recurrent(block) : attention(block, kind),
         norm(after, "post_attention_layernorm")},
        {norm(before && !has_normed_mixture(),
              after ? "pre_feedforward_layernorm" : family_.names.second_norm),
         feed_forward(block, number, kind), norm(after, "post_feedforward_layernorm")},
    }};
    if (const auto& inputs = model_.embedding.per_layer) {
      layer.branches.push_back({{},
                                std::make_shared<PerLayerInput>(
                                    block, PerLayerInputSpec{model_.hidden, inputs->width, number, gate_}),
                                norm(true, "post_per_layer_input_norm")});
    }
    if (family_.style == Style::granite) layer.branch_scale = factor_field(config_, "residual_multiplier");
    if (family_.style == Style::gemma4)
      layer.output_scale = block.add_tensor("layer_scalar", {1}, Parameter::Kind::buffer, true);
    model_.layers.push_back(std::move(layer));
  }

 private:
  using Style = Family::Style;
  using FeedForward = Family::FeedForward;
  using Part = std::shared_ptr<const Sublayer>;

  [[nodiscard]] int64_t width(const char* key) const { return size_field(config_, key, kMaxWidth); }
  [[nodiscard]] int64_t count(const char* key) const { return size_field(config_, key, kMaxCount); }
  [[nodiscard]] bool is_on(const char* key) const { return member_or(config_, key, false); }
  [[nodiscard]] bool has_normed_mixture() const {
    return family_.feed_forward == FeedForward::gemma4 && is_on("enable_moe_block");
  }

  size_t rope_for(const LayerKind& kind) {
    const auto [entry, is_new] = ropes_.try_emplace({kind.slides, kind.heads.width}, model_.ropes.size());
    if (is_new)
      model_.ropes.push_back(parse_rope(family_, config_, kind.slides, kind.heads.width, max_length_));
    return entry->second;
  }

  [[nodiscard]] AttentionSpec::Projected projected_in(const LayerKind& kind) const {
    using enum AttentionSpec::Projected;
    if (kind.borrows_keys) return query;
    if (family_.style == Style::gemma4 && !kind.slides && is_on("attention_k_eq_v")) return query_key;
    if (family_.style == Style::qwen3_5) return gated;
    return family_.fused ? fused : query_key_value;
  }

  Part attention(Block& block, const LayerKind& kind) {
    const bool bias = family_.bias >= Family::Bias::attention && is_on("attention_bias");
    AttentionSpec spec{.hidden = model_.hidden,
                       .heads = kind.heads,
                       .rope = kind.rotates ? std::optional(rope_for(kind)) : std::nullopt,
                       .query_key_norm = family_.query_key_norm,
                       .norm = model_.norm,
                       .projected = projected_in(kind),
                       .qkv_bias = bias || family_.bias == Family::Bias::query_key_value,
                       .out_bias = bias,
                       .norms_values = family_.style == Style::gemma4,
                       .has_sinks = family_.style == Style::gpt_oss,
                       .names = family_.names};
    if (kind.borrows_keys || kind.lends_keys)
      spec.cross_layer = kind.slides ? CrossLayerState::Id::sliding_keys : CrossLayerState::Id::full_keys;
    if (kind.lends_keys) model_.cross_layer_elements += 2 * kind.heads.key_value * kind.heads.width;
    // Published files still hold the key and value weights of a layer that borrows its keys.
    for (const char* start : {"self_attn.k_", "self_attn.v_"}) {
      if (kind.borrows_keys) model_.naming.unused.push_back(block.prefix() + start);
    }
    model_.attention_heads.insert(kind.heads);
    return std::make_shared<SelfAttention>(block, spec);
  }

  Part recurrent(Block& block) {
    const bool is_short = family_.style == Style::lfm2;
    const int64_t taps =
        size_field(config_, is_short ? "conv_L_cache" : "linear_conv_kernel_dim", cuda::kMostTaps);
    model_.is_recurrent = true;
    model_.convolution_taps = taps;
    if (is_short) return std::make_shared<ShortConvolution>(block, model_.hidden, taps);
    const ops::DeltaHeads heads{count("linear_num_key_heads"), count("linear_num_value_heads"),
                                count("linear_key_head_dim"), count("linear_value_head_dim")};
    if (heads.value % heads.key != 0)
      throw InputError("\"linear_num_key_heads\" must divide \"linear_num_value_heads\"");
    model_.delta_heads = heads;
    return std::make_shared<DeltaNet>(block, DeltaNetSpec{model_.hidden, heads, taps, model_.norm.epsilon});
  }

  [[nodiscard]] bool has_experts() const {
    return size_or_zero(config_, expert_count_key(family_, config_), kMaxCount) > 0;
  }

  ExpertsSpec experts(const char* width_key, std::string prefix, std::string router,
                      const char* active_key = "num_experts_per_tok") {
    model_.has_experts = true;
    const int64_t all = count(expert_count_key(family_, config_));
    const bool renormalises = family_.feed_forward != FeedForward::qwen3_experts || is_on("norm_topk_prob");
    return {
        model_.hidden,     width(width_key), gate_, all, size_field(config_, active_key, all), renormalises,
        std::move(prefix), std::move(router)};
  }

  [[nodiscard]] MlpSpec mlp(const LayerKind& kind) const {
    MlpSpec spec{model_.hidden, width("intermediate_size"), gate_,
                 family_.bias == Family::Bias::any && is_on("mlp_bias")};
    if (family_.fused) spec.gate_up = {"gate_up_proj"};
    if (kind.borrows_keys && is_on("use_double_wide_mlp")) spec.intermediate *= 2;
    return spec;
  }

  [[nodiscard]] MlpSpec lfm2_mlp() const {
    int64_t size = width("intermediate_size");
    if (is_on("block_auto_adjust_ff_dim")) size = std::max<int64_t>(2 * size / 3, 1);
    if (is_on("block_auto_adjust_ff_dim") && !member(config_, "block_ffn_dim_multiplier").is_null()) {
      const double scaled = factor_field(config_, "block_ffn_dim_multiplier") * static_cast<double>(size);
      size = round_up(static_cast<int64_t>(std::clamp<double>(scaled, 1, kMaxWidth)),
                      width("block_multiple_of"));
    }
    return {model_.hidden, size, gate_, false, "feed_forward.", {"w1", "w3"}, "w2"};
  }

  Part granite_feed_forward(Block& block) {
    std::optional<MlpSpec> shared;
    if (family_.feed_forward == FeedForward::granite_shared) {
      shared = {
          model_.hidden,  width("shared_intermediate_size"), gate_, false, "shared_mlp.", {"input_linear"},
          "output_linear"};
      if (!has_experts()) return std::make_shared<Mlp>(block, *shared);
    }
    return std::make_shared<Mixture>(
        block, experts("intermediate_size", "block_sparse_moe.", "block_sparse_moe.router.weight"), shared);
  }

  Part feed_forward(Block& block, int64_t layer, const LayerKind& kind) {
    const FeedForward form = family_.feed_forward;
    const auto qwen_experts = [&] { return experts("moe_intermediate_size", "mlp.", "mlp.gate.weight"); };
    if (form == FeedForward::granite_experts || form == FeedForward::granite_shared)
      return granite_feed_forward(block);
    if (form == FeedForward::lfm2) return std::make_shared<Mlp>(block, lfm2_mlp());
    if (form == FeedForward::mixtral_experts)
      return std::make_shared<Mixture>(block, experts("intermediate_size", "mlp.", "mlp.gate.weight"));
    if (form == FeedForward::gpt_oss_experts) {
      ExpertsSpec biased = experts("intermediate_size", "mlp.", "mlp.router.weight");
      biased.is_transposed = true;
      biased.router_bias = "mlp.router.bias";
      return std::make_shared<Mixture>(block, biased);
    }
    if (form == FeedForward::qwen3_5_experts) {
      const MlpSpec shared{model_.hidden, width("shared_expert_intermediate_size"), gate_, false,
                           "mlp.shared_expert."};
      return std::make_shared<Mixture>(block, qwen_experts(), shared, "mlp.shared_expert_gate");
    }
    if (form == FeedForward::qwen3_experts && has_experts() &&
        (layer + 1) % count("decoder_sparse_step") == 0 &&
        std::ranges::count(member(config_, "mlp_only_layers"), Json(layer)) == 0)
      return std::make_shared<Mixture>(block, qwen_experts());
    if (!has_normed_mixture()) return std::make_shared<Mlp>(block, mlp(kind));
    ExpertsSpec routed = experts("moe_intermediate_size", "", "router.proj.weight", "top_k_experts");
    routed.expert_scales = "router.per_expert_scale";
    return std::make_shared<NormedMixture>(block, mlp(kind), routed, model_.norm);
  }

  ModelSpec& model_;
  const Family& family_;
  const Json& config_;
  int64_t max_length_;
  ops::Gate gate_;
  std::map<std::pair<bool, int64_t>, size_t> ropes_;  ///< keyed by sliding window and head width
};

}  // namespace

void add_layers(ModelSpec& model, const Json& config, int64_t max_length) {
  LayerBuilder builder(model, config, max_length);
  for (const LayerKind& kind : parse_layer_kinds(*model.family, config)) builder.add(kind);
}

}  // namespace prefopt
