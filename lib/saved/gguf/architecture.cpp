#include "saved/gguf/architecture.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include <ranges>

#include "base/arithmetic.h"
#include "base/error.h"
#include "model/families/layer_kinds.h"

namespace prefopt::gguf {
namespace {

using Biases = Target::Biases;

constexpr Target like_llama(std::string_view name) {
  return {.name = name, .biases = Biases::any, .interleaves_rope = true, .takes_rope_divisors = true};
}

constexpr Target like_qwen3(std::string_view name) { return {.name = name, .drops_yarn_factor = true}; }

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
      {"qwen3", like_qwen3("qwen3")},
      {"qwen3_vl_text", like_qwen3("qwen3")},
      {"qwen3_moe", like_qwen3("qwen3moe")},
      {"qwen3_5_text", like_qwen3("qwen35")},
      {"qwen3_5_moe_text", like_qwen3("qwen35moe")},
      {"olmo2", kOlmo},
      {"olmo3", kOlmo},
      {"gemma3_text", {.name = "gemma3", .has_windows = true}},
      {"phi3", {.name = "phi3", .heads_span_hidden = true}},
      {"mixtral", like_llama("llama")},
      {"gpt_oss", {.name = "gpt-oss", .biases = Biases::any, .has_windows = true, .needs_own_head = true}},
      {"lfm2", {.name = "lfm2", .heads_span_hidden = true, .drops_yarn_factor = true}},
      {"gemma4_text", {.name = "gemma4"}},
      {"gemma4_unified_text", {.name = "gemma4"}},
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
    model_.layers = spec_.layer_count();
    add_attention();
    add_feed_forward();
    if (family_.style == Style::gemma4) {
      add_gemma4();
    } else {
      add_windows();
      add_rope();
    }
    if (family_.style == Style::granite) add_multipliers();
    if (family_.style == Style::qwen3_5) add_delta_net();
    if (family_.style == Style::lfm2) add_short_convolutions();
    if (family_.style == Style::gpt_oss) check_gpt_oss();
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

  /// Sets a key to a list with a value for each layer.
  template <class Entry, class Trait>
  void by_layer(std::string_view key, const Trait& trait) {
    std::vector<Entry> values;
    for (const LayerKind& kind : kinds_) values.push_back(static_cast<Entry>(std::invoke(trait, kind)));
    set(key, std::move(values));
  }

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
    const bool has_biases = family_.bias >= Family::Bias::attention &&
                            member_or(config_, "attention_bias", false) && family_.style != Style::gpt_oss;
    if ((model_.target.heads_span_hidden || has_biases) && heads.query * heads.width != spec_.hidden)
      refuse("a \"head_dim\" that is not the hidden size over the number of heads");
    count("attention.head_count", heads.query);
    count("attention.head_count_kv", heads.key_value);
    count("attention.key_length", heads.width);
    count("attention.value_length", heads.width);
    constexpr int64_t kLayersOf70B = 80;
    model_.is_70b =
        spec_.layer_count() == kLayersOf70B &&
        (model_.target.name == "qwen2" || (model_.target.name == "llama" && heads.key_value != heads.query));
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
      if (rope["rope_type"] != "default" && family_.style != Style::gpt_oss)
        refuse("scaled RoPE in the layers with a window");
      if (family_.style != Style::gemma3 &&
          rope["rope_theta"] != rope_parameters(family_, config_, false)["rope_theta"])
        refuse("a \"rope_theta\" of their own in the layers with a window");
      number("rope.freq_base_swa", rope_number(rope, "rope_theta"));
      if (family_.style != Style::gemma3) return;
      // Ollama's name for it. Later versions take a file with this key for one of their own, so it is left
      // out if it can be.
      if (constexpr double kUsualBase = 1e4; rope["rope_theta"] != kUsualBase)
        number("rope.local.freq_base", rope_number(rope, "rope_theta"));
      if (constexpr int64_t kUsualPeriod = 6;
          period_of(&LayerKind::slides, "windows") != std::min(kUsualPeriod, spec_.layer_count() + 1))
        model_.warnings.emplace_back(
            "Ollama before 0.30 gives every sixth layer of Gemma 3 full attention, and this model has "
            "another pattern; serve it with llama.cpp");
    } else if (window < spec_.max_positions) {
      count("context_length", window);
      model_.warnings.push_back(fmt::format(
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
    const bool is_ministral = model_.target.name == "mistral3";
    if (type == "yarn" || type == "longrope" || is_ministral)
      count("rope.scaling.original_context_length", std::llround(rope_number(rope, kOriginalPositions)));
    if (parsed.query_growth != 0) number("attention.temperature_scale", parsed.query_growth);
    if (is_ministral)
      number("rope.scaling_beta", parsed.query_growth);  // Ollama's name, with a default of 0.1
    model_.rotated = int64_t{2} * pairs;

    if (type == "yarn") {
      add_yarn(rope, parsed.scale);
    } else if (type == "longrope" && family_.fused) {
      number("rope.scaling.attn_factor", parsed.scale);
      add_constant("rope_factors_long.weight", rope["long_factor"]);
      add_constant("rope_factors_short.weight", rope["short_factor"]);
    } else if (type == "llama3" && model_.target.takes_rope_divisors) {
      add_rope_divisors(parsed, theta);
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
    const bool truncates = member_or(rope, "truncate", true);
    if (member_or(rope, "beta_fast", 32.0) != 32 || member_or(rope, "beta_slow", 1.0) != 1 ||
        (!truncates && family_.style != Style::gpt_oss))
      refuse("YaRN with its own \"beta_fast\", \"beta_slow\" or \"truncate\"");
    if (family_.style == Style::gemma3) refuse("YaRN");
    if (!truncates)
      model_.warnings.emplace_back(
          "llama.cpp and Ollama round the ends of YaRN's ramp, as they do for every gpt-oss, so their "
          "log-probs differ slightly from those of training");

    // Both engines multiply by YaRN's usual factor, and then by `attn_factor`, which only llama.cpp reads.
    const double usual = 1 + 0.1 * std::log(std::max(rope_number(rope, "factor"), 1.0));
    const auto is_scale = [&](double value) { return std::abs(scale - value) < 1e-9; };
    if (model_.target.drops_yarn_factor) {
      number("rope.scaling.attn_factor", 1 / usual);
      model_.rotated_query_factor = scale * scale;
    } else if (model_.target.name == "mistral3" && is_scale(1)) {
      // Ollama reads the first two, and llama.cpp the third. Beside `attn_factor`, they would cancel twice.
      for (const char* key : {"mscale", "mscale_all_dim", "yarn_log_multiplier"})
        number(std::string("rope.scaling.") + key, 1);
    } else if (!is_scale(usual)) {
      if (model_.target.name == "mistral3" || family_.style == Style::gpt_oss)
        refuse("its own attention factor in YaRN");
      number("rope.scaling.attn_factor", scale / usual);
    }
  }

  void add_constant(const char* name, const std::vector<float>& values) {
    model_.constants.push_back({name, {std::ssize(values)}, [values] { return at::tensor(values); }});
  }

  void add_zeros(const std::string& name, const std::vector<int64_t>& shape) {
    model_.constants.push_back({name, shape, [shape] { return at::zeros(shape); }});
  }

  /// Adds the factors by which RoPE's plain frequencies are divided. A huge one stops a pair from turning.
  void add_rope_divisors(const RopeSpec& rope, double theta) {
    constexpr double kHuge = 1e30;
    std::vector<float> divisors;
    for (const float frequency : rope.frequencies) {
      const double plain = std::pow(theta, -ratio(std::ssize(divisors), std::ssize(rope.frequencies)));
      divisors.push_back(static_cast<float>(frequency > 0 ? plain / frequency : kHuge));
    }
    add_constant("rope_freqs.weight", divisors);
  }

  void add_feed_forward() {
    using enum Family::FeedForward;
    const Family::FeedForward form = family_.feed_forward;
    const char* activation = family_.is_gemma() ? "hidden_activation" : "hidden_act";
    if (const auto name = member_or<std::string>(config_, activation, "");
        !name.empty() && name.starts_with("gelu") != family_.is_gemma())
      refuse(fmt::format("the activation \"{}\"", name));
    if (form == granite_shared && spec_.has_experts) refuse("a shared MLP beside Granite's experts");
    const auto is_down = [](const ProjectionSpec& each) { return each.modules[0].name.ends_with(".w2"); };
    count("feed_forward_length",
          form == lfm2 ? std::ranges::find_if(spec_.blocks[1].projections(), is_down)->inputs
                       : field(form == granite_shared ? "shared_intermediate_size" : "intermediate_size"));
    if (!spec_.has_experts) return;
    count("expert_count", model_.experts = field(expert_count_key(family_, config_)));
    count("expert_used_count", field(form == gemma4 ? "top_k_experts" : "num_experts_per_tok"));
    if (form == gpt_oss_experts) count("expert_feed_forward_length", field("intermediate_size"));
    if (form == qwen3_experts || form == qwen3_5_experts || form == gemma4)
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

  void add_short_convolutions() {
    if (spec_.convolution_taps < 2) refuse("no convolution of several taps");
    count("shortconv.l_cache", spec_.convolution_taps);
    by_layer<int32_t>("attention.head_count_kv",
                      [](const LayerKind& kind) { return kind.is_recurrent ? 0 : kind.heads.key_value; });
  }

  /// Refuses the settings of gpt-oss that the engines do not read from the file.
  void check_gpt_oss() const {
    if (member_or(config_, "swiglu_alpha", 1.702) != 1.702 || member_or(config_, "swiglu_limit", 7.0) != 7)
      refuse("its own \"swiglu_alpha\" or \"swiglu_limit\"");
    if (!member_or(config_, "attention_bias", false)) refuse("no biases in its attention");
    if (period_of(&LayerKind::slides, "windows") != 2) refuse("windows other than in every other layer");
    if (rope_parameters(family_, config_, false)["rope_type"] == "linear")
      refuse("RoPE of the type \"linear\"");
  }

  /// Describes the attention of Gemma 4's layers with a window, or of those without.
  void add_gemma4_attention(bool slides) {
    const auto first = std::ranges::find(kinds_, slides, &LayerKind::slides);
    if (first == kinds_.end()) refuse("no layers with a window");
    const ops::Heads& heads = first->heads;
    if (std::ranges::any_of(
            kinds_, [&](const LayerKind& kind) { return kind.slides == slides && kind.heads != heads; }))
      refuse("heads that differ between layers of one type");
    const Json rope = rope_parameters(family_, config_, slides);
    if (slides && rope["rope_type"] != "default") refuse("scaled RoPE in the layers with a window");
    const std::string ending = slides ? "_swa" : "";
    for (const char* key : {"attention.key_length", "attention.value_length", "rope.dimension_count"})
      count(key + ending, heads.width);
    const double theta = rope_number(rope, "rope_theta");
    number("rope.freq_base" + ending, theta);
    if (slides) {
      count("attention.sliding_window", heads.window);
      return;
    }
    const RopeSpec parsed = parse_rope(family_, config_, false, heads.width, 0);
    if (parsed.scale != 1) refuse("RoPE with an attention factor");
    add_rope_divisors(parsed, theta);
  }

  void add_gemma4() {
    constexpr double kAssumedCap = 30;  // llama.cpp 8646 does not read the key.
    if (member_or(config_, "final_logit_softcapping", 0.0) != kAssumedCap)
      refuse("a \"final_logit_softcapping\" other than 30");
    number("final_logit_softcapping", kAssumedCap);
    add_gemma4_attention(true);
    add_gemma4_attention(false);
    by_layer<bool>("attention.sliding_window_pattern", &LayerKind::slides);
    by_layer<int32_t>("attention.head_count_kv", [](const LayerKind& kind) { return kind.heads.key_value; });
    const bool doubles = member_or(config_, "use_double_wide_mlp", false);
    by_layer<int32_t>("feed_forward_length", [&](const LayerKind& kind) {
      return field("intermediate_size") * (doubles && kind.borrows_keys ? 2 : 1);
    });
    count("embedding_length_per_layer_input", field("hidden_size_per_layer_input"));
    if (spec_.embedding.per_layer && field("vocab_size_per_layer_input") != spec_.vocabulary)
      refuse("a \"vocab_size_per_layer_input\" that is not its \"vocab_size\"");

    const int64_t shared = field("num_kv_shared_layers"), own = spec_.layer_count() - shared;
    count("attention.shared_kv_layers", shared);
    if (shared > 0 && (own < 2 || kinds_[own - 1].slides || !kinds_[own - 2].slides))
      refuse("shared keys that are not from a layer with a window and a full one after it");
    // llama.cpp 8646 wants the weights of keys even in a layer that borrows them, and does not use them.
    for (int64_t layer = own; layer < spec_.layer_count(); ++layer) {
      const ops::Heads& heads = kinds_[layer].heads;
      add_zeros(fmt::format("blk.{}.attn_k.weight", layer), {heads.key_value * heads.width, spec_.hidden});
      add_zeros(fmt::format("blk.{}.attn_k_norm.weight", layer), {heads.width});
    }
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
      "this model has {}, which llama.cpp or Ollama would not run as it was trained; export it without "
      "--gguf, and "
      "serve it with transformers or vLLM",
      feature);
}

}  // namespace prefopt::gguf
