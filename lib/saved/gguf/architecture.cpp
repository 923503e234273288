#include "saved/gguf/architecture.h"

#include <ATen/ops/tensor.h>
#include <fmt/ranges.h>

#include <ranges>

#include "base/console/progress.h"
#include "model/families/layer_kinds.h"

namespace prefopt::gguf {
namespace {

using Biases = Target::Biases;

constexpr Target like_llama(std::string_view name) {
  return {.name = name, .biases = Biases::any, .interleaves_rope = true, .takes_rope_divisors = true};
}

/// The targets, by the language model's `model_type`. tests/parity/test_gguf.py checks each in llama.cpp.
const std::map<std::string_view, Target>& targets() {
  constexpr Target kOlmo{
      .name = "olmo2", .heads_span_hidden = true, .has_windows = true, .needs_own_head = true};
  static const std::map<std::string_view, Target> all{
      {"llama", like_llama("llama")},
      {"mistral", like_llama("llama")},
      {"ministral3", like_llama("mistral3")},
      {"granite", like_llama("granite")},
      {"granitemoe", like_llama("granitemoe")},
      {"granitemoehybrid", like_llama("granite")},
      {"smollm3", {.name = "smollm3", .interleaves_rope = true}},
      {"qwen2", {.name = "qwen2", .biases = Biases::query_key_value, .heads_span_hidden = true}},
      {"qwen3", {.name = "qwen3"}},
      {"qwen3_vl_text", {.name = "qwen3"}},
      {"qwen3_moe", {.name = "qwen3moe"}},
      {"qwen3_5_text", {.name = "qwen35"}},
      {"qwen3_5_moe_text", {.name = "qwen35moe"}},
      {"olmo2", kOlmo},
      {"olmo3", kOlmo},
      {"gemma3_text", {.name = "gemma3", .has_windows = true}},
      {"phi3", {.name = "phi3", .heads_span_hidden = true}},
  };
  return all;
}

Target target_for(const ModelSpec& spec) {
  if (spec.head.has_reward_head()) refuse("the head of a reward model");
  const auto found = targets().find(spec.family->model_type);
  if (found == targets().end()) {
    throw InputError(
        "GGUF export has not been checked for the model_type {} (checked: {}); export with --merge, and give "
        "that folder to llama.cpp's convert_hf_to_gguf.py",
        spec.model_type, fmt::join(std::views::keys(targets()), ", "));
  }
  return found->second;
}

class DescriptionBuilder {
 public:
  DescriptionBuilder(const ModelSpec& spec, const Json& stated)
      : spec_(spec),
        family_(*spec.family),
        model_{target_for(spec)},
        config_(with_defaults(family_, stated)),
        kinds_(parse_layer_kinds(family_, config_)) {}

  Description run() && {
    model_.metadata["general.architecture"] = std::string(model_.target.name);
    count("vocab_size", spec_.vocabulary);
    count("context_length", spec_.max_positions);
    count("embedding_length", spec_.hidden);
    count("block_count", spec_.layer_count());
    number("attention.layer_norm_rms_epsilon", spec_.norm.epsilon);
    add_attention();
    add_windows();
    add_rope();
    add_feed_forward();
    if (family_.style == Style::granite) add_multipliers();
    if (family_.style == Style::qwen3_5) add_delta_net();
    return std::move(model_);
  }

 private:
  using Style = Family::Style;

  void set(std::string_view key, Value value) {
    model_.metadata[fmt::format("{}.{}", model_.target.name, key)] = std::move(value);
  }
  void count(std::string_view key, int64_t value) { set(key, static_cast<uint32_t>(value)); }
  void number(std::string_view key, double value) { set(key, static_cast<float>(value)); }
  [[nodiscard]] int64_t field(const char* key) const { return member_or<int64_t>(config_, key, 0); }

  /// Returns the n for which every layer except each n-th has `trait`. llama.cpp knows no other pattern.
  int64_t period_of(bool LayerKind::* trait, const char* name) const {
    const int64_t period = std::ranges::find(kinds_, false, trait) - kinds_.begin() + 1;
    for (int64_t place = 1; const LayerKind& kind : kinds_) {
      if (kind.*trait != (place++ % period != 0)) refuse(fmt::format("{} at uneven intervals", name));
    }
    return period;
  }

  void add_attention() {
    const ops::Heads& heads = model_.heads = kinds_[0].heads;
    const bool has_biases =
        family_.bias >= Family::Bias::attention && member_or(config_, "attention_bias", false);
    if ((model_.target.heads_span_hidden || has_biases) && heads.query * heads.width != spec_.hidden)
      refuse("a \"head_dim\" that is not the hidden size over the number of heads");
    count("attention.head_count", heads.query);
    count("attention.head_count_kv", heads.key_value);
    count("attention.key_length", heads.width);
    count("attention.value_length", heads.width);
    if (family_.style != Style::gemma3) return;
    // llama.cpp knows the scale of Gemma 3 27B by its number of layers.
    constexpr int64_t kLayersOf27B = 62;
    const int64_t assumed = spec_.layer_count() == kLayersOf27B ? spec_.hidden / heads.query : heads.width;
    model_.query_factor = heads.scale * std::sqrt(assumed);
  }

  void add_windows() {
    const auto sliding = std::ranges::find(kinds_, true, &LayerKind::slides);
    if (sliding == kinds_.end()) return;
    const int64_t window = sliding->heads.window;
    if (model_.target.has_windows) {
      count("attention.sliding_window", window);
      count("attention.sliding_window_pattern", period_of(&LayerKind::slides, "windows"));
      const Json rope = rope_parameters(family_, config_, true);
      if (rope["rope_type"] != "default") refuse("scaled RoPE in the layers with a window");
      if (family_.style != Style::gemma3 &&
          rope["rope_theta"] != rope_parameters(family_, config_, false)["rope_theta"])
        refuse("a \"rope_theta\" of their own in the layers with a window");
      number("rope.freq_base_swa", rope_number(rope, "rope_theta"));
    } else if (window < spec_.max_positions) {
      count("context_length", window);
      warn(fmt::format(
          "llama.cpp ignores this model's window, so the file states a context of {} tokens, within "
          "which that makes no difference",
          window));
    }
  }

  void add_rope() {
    const Json rope = rope_parameters(family_, config_, false);
    const RopeSpec parsed = parse_rope(family_, config_, false, model_.heads.width, 0);
    const std::string type = rope["rope_type"];
    const double theta = rope_number(rope, "rope_theta");
    const auto pairs = static_cast<int32_t>(parsed.frequencies.size());
    count("rope.dimension_count", int64_t{2} * pairs);
    number("rope.freq_base", theta);
    if (type == "linear" || type == "yarn") {
      set("rope.scaling.type", type);
      number("rope.scaling.factor", rope_number(rope, "factor"));
    }
    if (type == "yarn" || type == "longrope" || parsed.query_growth != 0)
      count("rope.scaling.original_context_length", std::llround(rope_number(rope, kOriginalPositions)));
    if (parsed.query_growth != 0) number("attention.temperature_scale", parsed.query_growth);

    if (type == "yarn") {
      add_yarn(rope, parsed.scale);
    } else if (type == "longrope" && family_.fused) {
      number("rope.scaling.attn_factor", parsed.scale);
      add_constant("rope_factors_long.weight", rope["long_factor"]);
      add_constant("rope_factors_short.weight", rope["short_factor"]);
    } else if (type == "llama3" && model_.target.takes_rope_divisors) {
      std::vector<float> divisors;
      for (int32_t pair = 0; pair < pairs; ++pair)
        divisors.push_back(
            static_cast<float>(std::pow(theta, -1.0 * pair / pairs) / parsed.frequencies[pair]));
      add_constant("rope_freqs.weight", divisors);
    } else if (type != "default" && type != "linear") {
      refuse(fmt::format("RoPE of the type \"{}\"", type));
    }

    // For text the three M-RoPE positions are equal, so any sections that cover all pairs will do.
    if (family_.style == Style::qwen3_5)
      set("rope.dimension_sections", std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
    constexpr int64_t kSmolLm3Period = 4;
    if (family_.sliding == Family::Sliding::unrotated &&
        period_of(&LayerKind::rotates, "layers without RoPE") !=
            std::min(kSmolLm3Period, spec_.layer_count() + 1))
      refuse("layers without RoPE other than each fourth");
  }

  void add_yarn(const Json& rope, double scale) {
    if (member_or(rope, "beta_fast", 32.0) != 32 || member_or(rope, "beta_slow", 1.0) != 1 ||
        !member_or(rope, "truncate", true))
      refuse("YaRN with its own \"beta_fast\", \"beta_slow\" or \"truncate\"");
    // llama.cpp multiplies this by YaRN's usual factor.
    number("rope.scaling.attn_factor",
           scale / (1 + 0.1 * std::log(std::max(rope_number(rope, "factor"), 1.0))));
  }

  void add_constant(const char* name, const std::vector<float>& values) {
    model_.constants.push_back({name, {std::ssize(values)}, [values] { return at::tensor(values); }});
  }

  void add_feed_forward() {
    using enum Family::FeedForward;
    const Family::FeedForward form = family_.feed_forward;
    const char* activation = family_.is_gemma() ? "hidden_activation" : "hidden_act";
    if (const auto name = member_or<std::string>(config_, activation, "");
        !name.empty() && name.starts_with("gelu") != family_.is_gemma())
      refuse(fmt::format("the activation \"{}\"", name));
    if (form == granite_shared && spec_.has_experts) refuse("a shared MLP beside Granite's experts");
    count("feed_forward_length",
          field(form == granite_shared ? "shared_intermediate_size" : "intermediate_size"));
    if (!spec_.has_experts) return;
    count("expert_count", field(expert_count_key(family_, config_)));
    count("expert_used_count", field("num_experts_per_tok"));
    if (form == qwen3_experts || form == qwen3_5_experts)
      count("expert_feed_forward_length", field("moe_intermediate_size"));
    if (form == qwen3_5_experts)
      count("expert_shared_feed_forward_length", field("shared_expert_intermediate_size"));
    if (form != qwen3_experts) return;
    if (!member_or(config_, "norm_topk_prob", false)) refuse("\"norm_topk_prob\": false");
    if (field("decoder_sparse_step") != 1 || !member(config_, "mlp_only_layers").empty())
      refuse("layers without experts in a mixture");
  }

  void add_multipliers() {
    number("embedding_scale", spec_.embedding.scale);
    number("residual_scale", spec_.layers[0].branch_scale);
    number("attention.scale", model_.heads.scale);
    number("logit_scale", member_or(config_, "logits_scaling", 1.0));
    set("rope.scaling.finetuned", kinds_[0].rotates);  // For Granite, this key says whether there is RoPE.
  }

  void add_delta_net() {
    const int64_t key_heads = field("linear_num_key_heads");
    const int64_t value_heads = field("linear_num_value_heads");
    const int64_t width = field("linear_value_head_dim");
    if (width != field("linear_key_head_dim")) refuse("DeltaNet keys and values of different widths");
    count("full_attention_interval", period_of(&LayerKind::is_recurrent, "layers with attention"));
    count("ssm.conv_kernel", field("linear_conv_kernel_dim"));
    count("ssm.state_size", width);
    count("ssm.group_count", key_heads);
    count("ssm.time_step_rank", value_heads);
    count("ssm.inner_size", value_heads * width);
  }

  const ModelSpec& spec_;
  const Family& family_;
  Description model_;
  Json config_;
  std::vector<LayerKind> kinds_;
};

}  // namespace

Description describe(const ModelSpec& spec, const Json& stated) {
  return DescriptionBuilder(spec, stated).run();
}

void refuse(const std::string& feature) {
  throw InputError(
      "this model has {}, which llama.cpp would not run as it was trained; export it without --gguf, and "
      "serve it with transformers or vLLM",
      feature);
}

}  // namespace prefopt::gguf
