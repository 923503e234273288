#include "model/families/families.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/text/unicode.h"

namespace prefopt {
namespace {

using Norms = Family::Norms;
using QueryKeyNorm = Family::QueryKeyNorm;
using Bias = Family::Bias;
using Sliding = Family::Sliding;
using Style = Family::Style;
using FeedForward = Family::FeedForward;

constexpr std::string_view kLlamaDefaults =
    R"({"rope_theta": 1e4, "rms_norm_eps": 1e-6, "max_position_embeddings": 2048})";

constexpr Family kQwen35{
    .model_type = "qwen3_5_text",
    .class_prefix = "Qwen3_5",
    .query_key_norm = QueryKeyNorm::head,
    .bias = Bias::attention,
    .style = Style::qwen3_5,
    .partial_rope = true,
    .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
                    "partial_rotary_factor": 0.25, "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
                    "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
                    "linear_num_value_heads": 32})",
    .reward_class_prefix = "Qwen3_5Text"};

constexpr Family kGemma4{
    .model_type = "gemma4_text",
    .class_prefix = "Gemma4",
    .norms = Norms::both,
    .query_key_norm = QueryKeyNorm::head,
    .bias = Bias::attention,
    .sliding = Sliding::interleaved,
    .style = Style::gemma4,
    .feed_forward = FeedForward::gemma4,
    .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "pad_token_id": 0,
                    "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 512,
                    "sliding_window_pattern": 6, "hidden_size_per_layer_input": 256,
                    "vocab_size_per_layer_input": 262144, "rope_parameters": {
                      "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
                      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25,
                                         "rope_theta": 1e6}}})",
    .reward_class_prefix = ""};

constexpr Family kGranite{.model_type = "granite",
                          .class_prefix = "Granite",
                          .bias = Bias::any,
                          .style = Style::granite,
                          .reward_class_prefix = ""};

/// Returns `base` with these fields replaced. transformers has no reward class for any variant.
constexpr Family variant_of(Family base, std::string_view model_type, std::string_view class_prefix,
                            FeedForward feed_forward, std::string_view other_defaults) {
  base.model_type = model_type;
  base.class_prefix = class_prefix;
  base.feed_forward = feed_forward;
  base.other_defaults = other_defaults;
  base.reward_class_prefix = "";
  return base;
}

constexpr std::array<Family, 22> kFamilies{{
    {.model_type = "llama", .class_prefix = "Llama", .bias = Bias::any},
    {.model_type = "mistral",
     .class_prefix = "Mistral",
     .sliding = Sliding::all,
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})"},
    {.model_type = "qwen2",
     .class_prefix = "Qwen2",
     .bias = Bias::query_key_value,
     .sliding = Sliding::upper,
     .defaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096,
                     "max_window_layers": 28})"},
    {.model_type = "qwen3",
     .class_prefix = "Qwen3",
     .query_key_norm = QueryKeyNorm::head,
     .bias = Bias::attention,
     .sliding = Sliding::upper,
     .defaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096,
                     "max_window_layers": 28, "head_dim": 128})"},
    {.model_type = "smollm3",
     .class_prefix = "SmolLM3",
     .bias = Bias::any,
     .sliding = Sliding::unrotated,
     .defaults = R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6,
                     "no_rope_layer_interval": 4, "tie_word_embeddings": true, "pad_token_id": 128004})"},
    {.model_type = "olmo2",
     .class_prefix = "Olmo2",
     .norms = Norms::after,
     .query_key_norm = QueryKeyNorm::projection,
     .bias = Bias::attention,
     .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 1})"},
    {.model_type = "olmo3",
     .class_prefix = "Olmo3",
     .norms = Norms::after,
     .query_key_norm = QueryKeyNorm::projection,
     .bias = Bias::attention,
     .sliding = Sliding::interleaved,
     .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 1, "rope_theta": 5e5, "sliding_window": 4096,
                     "sliding_window_pattern": 4})"},
    {.model_type = "gemma3_text",
     .class_prefix = "Gemma3",
     .norms = Norms::both,
     .query_key_norm = QueryKeyNorm::head,
     .bias = Bias::attention,
     .sliding = Sliding::interleaved,
     .style = Style::gemma3,
     .defaults = R"({"vocab_size": 262208, "num_attention_heads": 8,
                     "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
                     "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
                     "pad_token_id": 0, "query_pre_attn_scalar": 256, "rope_theta": 1e6,
                     "rope_local_base_freq": 1e4, "sliding_window": 4096, "sliding_window_pattern": 6})",
     .reward_class_prefix = "Gemma3Text"},
    {.model_type = "phi3",
     .class_prefix = "Phi3",
     .sliding = Sliding::all,
     .fused = true,
     .partial_rope = true,
     .defaults = R"({"rms_norm_eps": 1e-5, "pad_token_id": 32000, "max_position_embeddings": 4096,
                     "original_max_position_embeddings": 4096})"},
    {.model_type = "ministral3",
     .class_prefix = "Ministral3",
     .sliding = Sliding::all,
     .defaults = R"({"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
                     "rms_norm_eps": 1e-5, "pad_token_id": 11, "rope_parameters": {
                       "type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
                       "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}})"},
    {.model_type = "qwen3_vl_text",
     .class_prefix = "Qwen3VLText",
     .query_key_norm = QueryKeyNorm::head,
     .bias = Bias::attention,
     .defaults = R"({"num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 128000,
                     "rope_theta": 5e5})",
     .reward_class_prefix = ""},
    {.model_type = "qwen3_moe",
     .class_prefix = "Qwen3Moe",
     .query_key_norm = QueryKeyNorm::head,
     .bias = Bias::attention,
     .sliding = Sliding::switched,
     .feed_forward = FeedForward::qwen3_experts,
     .defaults = R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
                     "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
                     "decoder_sparse_step": 1})"},
    kQwen35,
    variant_of(kQwen35, "qwen3_5_moe_text", "Qwen3_5Moe", FeedForward::qwen3_5_experts,
               R"({"num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8,
                   "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})"),
    kGranite,
    variant_of(kGranite, "granitemoe", "GraniteMoe", FeedForward::granite_experts,
               R"({"num_local_experts": 8, "num_experts_per_tok": 2})"),
    variant_of(kGranite, "granitemoehybrid", "GraniteMoeHybrid", FeedForward::granite_shared,
               R"({"num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024})"),
    kGemma4,
    variant_of(kGemma4, "gemma4_unified_text", "Gemma4Unified", FeedForward::mlp,
               R"({"max_position_embeddings": 262144, "sliding_window": 1024,
                   "hidden_size_per_layer_input": 0})"),
    {.model_type = "mixtral",
     .class_prefix = "Mixtral",
     .sliding = Sliding::all,
     .feed_forward = FeedForward::mixtral_experts,
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rope_theta": 1e6,
                     "rms_norm_eps": 1e-5, "num_local_experts": 8, "num_experts_per_tok": 2})",
     .aliases = R"({"num_experts": "num_local_experts"})"},
    {.model_type = "gpt_oss",
     .class_prefix = "GptOss",
     .bias = Bias::attention,
     .sliding = Sliding::alternating,
     .style = Style::gpt_oss,
     .feed_forward = FeedForward::gpt_oss_experts,
     .defaults = R"({"num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
                     "rms_norm_eps": 1e-5, "attention_bias": true, "sliding_window": 128, "rope_theta": 1.5e5,
                     "num_local_experts": 128, "num_experts_per_tok": 4, "rope_parameters": {
                       "rope_type": "yarn", "factor": 32, "truncate": false,
                       "original_max_position_embeddings": 4096}})",
     .aliases = R"({"num_experts": "num_local_experts"})"},
    {.model_type = "lfm2",
     .class_prefix = "Lfm2",
     .query_key_norm = QueryKeyNorm::head,
     .style = Style::lfm2,
     .feed_forward = FeedForward::lfm2,
     .names = {"operator_norm", "ffn_norm", "embedding_norm", "self_attn.q_layernorm",
               "self_attn.k_layernorm", "self_attn.out_proj"},
     .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 128000, "rope_theta": 1e6,
                     "norm_eps": 1e-5, "pad_token_id": 0, "tie_word_embeddings": true, "conv_L_cache": 3,
                     "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1,
                     "block_multiple_of": 256})",
     .aliases = R"({"norm_eps": "rms_norm_eps", "block_ff_dim": "intermediate_size",
                    "tie_embedding": "tie_word_embeddings"})",
     .reward_class_prefix = ""},
}};

/// A multimodal model, whose text tower belongs to one of kFamilies.
struct Multimodal {
  std::string_view model_type;
  std::string_view class_prefix;
  std::array<std::string_view, 2> text_types;  ///< the first is assumed if the config states none
  bool has_reward_class = false;
  bool nests_whole_model = false;  ///< whether the files also put the head under "language_model."
};

constexpr std::array<Multimodal, 7> kMultimodal{{
    {"gemma3", "Gemma3", {"gemma3_text"}, true, true},
    {"mistral3", "Mistral3", {"mistral", "ministral3"}, false, true},
    {"qwen3_vl", "Qwen3VL", {"qwen3_vl_text"}},
    {"qwen3_5", "Qwen3_5", {"qwen3_5_text"}, true},
    {"qwen3_5_moe", "Qwen3_5Moe", {"qwen3_5_moe_text"}},
    {"gemma4", "Gemma4", {"gemma4_text"}},
    {"gemma4_unified", "Gemma4Unified", {"gemma4_unified_text"}},
}};

constexpr const char* kTowerPrefix = "model.language_model.";

const Family& family_of_type(std::string_view type) {
  if (const auto* family = std::ranges::find(kFamilies, type, &Family::model_type); family != kFamilies.end())
    return *family;
  std::vector<std::string_view> known;
  for (const Family& each : kFamilies) known.push_back(each.model_type);
  for (const Multimodal& each : kMultimodal) known.push_back(each.model_type);
  throw InputError("the model_type \"{}\" is not supported (supported: {})", excerpt(type),
                   fmt::join(known, ", "));
}

const Family& family_of_tower(const Multimodal& multimodal, const Json& config) {
  if (!member(config, "text_config").is_object())
    throw InputError("\"text_config\" is missing; restore the file from its source");
  const auto& types = multimodal.text_types;
  const auto type = member_or(config["text_config"], "model_type", std::string(types[0]));
  if (type.empty() || std::ranges::count(types, type) == 0) {
    throw InputError("a text tower of the model_type \"{}\" is not supported in {} (supported: {})",
                     excerpt(type), multimodal.model_type,
                     fmt::join(types.begin(), std::ranges::find(types, ""), ", "));
  }
  return family_of_type(type);
}

/// Refuses a config with a key that implies a part which the family does not have.
void refuse_other_kinds(const Json& config, const Architecture& architecture) {
  struct Marker {
    const char* key;
    const char* kind;
    bool is_supported = false;
  };
  const FeedForward form = architecture.family->feed_forward;
  const bool has_experts = form != FeedForward::mlp && form != FeedForward::lfm2;
  const std::array<Marker, 9> markers{{
      {"quantization", "is quantised"},
      {"num_local_experts", "is a mixture of experts", has_experts},
      {"num_experts", "is a mixture of experts", has_experts},
      {"n_routed_experts", "is a mixture of experts"},
      {"vision_config", "is multimodal", architecture.is_multimodal()},
      {"audio_config", "is multimodal", architecture.is_multimodal()},
      {"text_config", "is multimodal", architecture.is_multimodal()},
      {"attn_logit_softcapping", "caps its attention scores"},
      {"final_logit_softcapping", "caps its logits", architecture.family->style == Style::gemma4},
  }};
  for (const auto& [key, kind, is_supported] : markers) {
    if (is_supported || (member(config, key).is_null() && member(text_config(config), key).is_null()))
      continue;
    throw InputError("this {} model {} (\"{}\"), which is not supported; use one that {}",
                     architecture.model_type, kind, key,
                     std::string_view(key).starts_with("quant") ? "is not quantised" : "has no such key");
  }
}

void refuse_other_classes(const Json& config, const Architecture& architecture,
                          const std::string& language_class) {
  const auto is_own_class = [&](const Json& name) {
    const std::string path = to_lower(name.is_string() ? name.get<std::string>() : "");
    const std::string own = path.substr(path.rfind('.') + 1);
    return own == to_lower(language_class) || own == to_lower(architecture.reward_class);
  };
  for (const Json& name : member(config, "architectures")) {
    if (is_own_class(name)) continue;
    throw InputError("the architecture {} is not supported (supported: {}, {})", excerpt(name.dump()),
                     language_class, architecture.reward_class);
  }
  // transformers gives a classifier two labels unless its config says otherwise.
  const Json& labels = member(config, "id2label");
  if (const int64_t count = member_or(config, "num_labels", labels.is_null() ? 2 : std::ssize(labels));
      is_reward_model(config) && count != 1)
    throw InputError(
        "this classifier has {} labels, and a reward model has one; use a model with one, or a language "
        "model",
        count);
  // Phi-3's configs name their own copy of a class that transformers also has.
  if (const Json& own = member(member(config, "auto_map"), "AutoModelForCausalLM");
      !own.is_null() && !(architecture.family->fused && is_own_class(own))) {
    throw InputError("\"auto_map\" says that the model needs Python code of its own, which is not supported");
  }
}

Naming naming_of(const Family& family, const Multimodal* multimodal) {
  Naming naming{.splits_experts = family.feed_forward == FeedForward::qwen3_experts,
                .has_towers = multimodal != nullptr};
  if (multimodal != nullptr) naming.embedding = std::string(kTowerPrefix) + "embed_tokens.weight";
  if (multimodal != nullptr && multimodal->nests_whole_model)
    naming.published = {{kTowerPrefix, "language_model.model."}, {"lm_head.", "language_model.lm_head."}};
  if (family.style == Style::granite) {
    naming.published = {{"moe.experts.gate_up_proj", "moe.input_linear.weight"},
                        {"moe.experts.down_proj", "moe.output_linear.weight"},
                        {"moe.router.weight", "moe.router.layer.weight"}};
  }
  if (family.feed_forward == FeedForward::mixtral_experts) {
    naming.published = {{".mlp.", ".block_sparse_moe."}};
    naming.splits_experts = true;
    naming.expert_modules = {"w1", "w3", "w2"};
  }
  if (family.style == Style::qwen3_5) {
    // A text model may ship a multimodal model's files, and either may have a speculative decoding head.
    if (multimodal == nullptr) naming.accepted = {{"model.", kTowerPrefix}};
    naming.unused = {"mtp.", "model.visual."};
  }
  return naming;
}

}  // namespace

Architecture find_architecture(const Json& config) {
  const auto type = member_or<std::string>(config, "model_type", "");
  const auto* found = std::ranges::find(kMultimodal, type, &Multimodal::model_type);
  const Multimodal* multimodal = found != kMultimodal.end() ? found : nullptr;
  const Family& family = multimodal != nullptr ? family_of_tower(*multimodal, config) : family_of_type(type);
  Architecture architecture{.family = &family, .model_type = type, .naming = naming_of(family, multimodal)};
  std::string_view class_prefix = family.class_prefix;
  std::string_view reward_prefix = family.reward_class_prefix;
  if (multimodal != nullptr) {
    architecture.prefix = kTowerPrefix;
    class_prefix = multimodal->class_prefix;
    reward_prefix = multimodal->has_reward_class ? class_prefix : "";
  }
  architecture.transformers_has_reward_class = !reward_prefix.empty();
  architecture.reward_class =
      fmt::format("{}ForSequenceClassification", reward_prefix.empty() ? class_prefix : reward_prefix);
  refuse_other_kinds(config, architecture);
  refuse_other_classes(
      config, architecture,
      fmt::format("{}For{}", class_prefix, multimodal != nullptr ? "ConditionalGeneration" : "CausalLM"));
  return architecture;
}

const Json& text_config(const Json& config) {
  return member(config, "text_config").is_object() ? config["text_config"] : config;
}

Json& text_config(Json& config) {
  return member(config, "text_config").is_object() ? config["text_config"] : config;
}

bool is_reward_model(const Json& config) {
  return std::ranges::any_of(member(config, "architectures"), [](const Json& name) {
    return name.is_string() && to_lower(name.get<std::string>()).ends_with("forsequenceclassification");
  });
}

Json with_defaults(const Family& family, const Json& config) {
  Json whole = Json::parse(kLlamaDefaults);
  whole.update(Json::parse(family.defaults));
  whole.update(Json::parse(family.other_defaults));
  whole.update(text_config(config));
  for (const char* key : {"tie_word_embeddings", "eos_token_id", "dtype", "torch_dtype"}) {
    if (!member(config, key).is_null()) whole[key] = config[key];
  }
  const Json aliases = Json::parse(family.aliases);
  for (const auto& [own, usual] : aliases.items()) {
    if (!member(whole, own).is_null()) whole[usual.get<std::string>()] = Json(whole[own]);
  }
  return whole;
}

}  // namespace prefopt
