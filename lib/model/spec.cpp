#include "model/spec.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/unicode.h"
#include "model/rope_spec.h"

namespace prefopt {
namespace {

/// A family, with what transformers assumes for a key that its configs leave out.
struct Family {
  std::string_view model_type;
  std::string_view architecture;
  double rope_theta;
  double norm_epsilon;
  int64_t max_positions;
  bool tied;
};

constexpr std::array kFamilies{
    Family{"llama", "LlamaForCausalLM", 1e4, 1e-6, 2048, false},
};

const Family& find_family(const Json& config) {
  const auto type = member_or<std::string>(config, "model_type", "");
  const auto* family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == kFamilies.end()) {
    std::vector<std::string_view> known;
    for (const Family& each : kFamilies) known.push_back(each.model_type);
    throw InputError("the model_type \"{}\" is not supported (supported: {})", excerpt(type),
                     fmt::join(known, ", "));
  }
  for (const Json& architecture : member(config, "architectures")) {
    if (architecture.is_string() &&
        to_lower(architecture.get<std::string>()) == to_lower(family->architecture))
      continue;
    throw InputError("the architecture {} is not supported (supported: {})", excerpt(architecture.dump()),
                     family->architecture);
  }
  return *family;
}

/// Fields that change the maths, with the one value of each, besides null, that the decoder implements.
void refuse_unimplemented(const Json& config) {
  const Json implemented{{"hidden_act", "silu"},
                         {"attention_dropout", 0},
                         {"partial_rotary_factor", 1},
                         {"rope_interleaved", false},
                         {"sliding_window", nullptr},
                         {"quantization_config", nullptr},
                         {"is_causal", true},
                         {"attn_logit_softcapping", nullptr},
                         {"final_logit_softcapping", nullptr},
                         {"num_local_experts", nullptr},
                         {"num_experts", nullptr}};
  for (const auto& [key, wanted] : implemented.items()) {
    const Json& value = member(config, key);
    if (value.is_null() || value == wanted) continue;
    throw InputError("\"{}\": {} is not supported (supported: {})", key, excerpt(value.dump()),
                     wanted.dump());
  }
  for (const Json& type : member(config, "layer_types")) {
    if (type != "full_attention")
      throw InputError("\"layer_types\": {} is not supported (supported: full_attention)",
                       excerpt(type.dump()));
  }
  if (member(config, "auto_map").contains("AutoModelForCausalLM")) {
    throw InputError("\"auto_map\" says that the model needs Python code of its own, which is not supported");
  }
}

int64_t size_field(const Json& config, const char* key, int64_t limit,
                   std::optional<int64_t> fallback = std::nullopt) {
  if (!fallback && member(config, key).is_null())
    throw InputError("\"{}\" is missing; restore the file from its source", key);
  const auto value = member_or(config, key, fallback.value_or(0));
  if (value < 1 || value > limit) throw InputError("\"{}\" is {}; expected 1 to {}", key, value, limit);
  return value;
}

}  // namespace

ModelSpec parse_model_spec(const Json& config) {
  constexpr int64_t kMaxWidth = 1 << 20;
  constexpr int64_t kMaxCount = 1 << 12;
  const Family& family = find_family(config);
  refuse_unimplemented(config);
  ModelSpec spec;
  spec.family = family.model_type;
  spec.vocabulary = size_field(config, "vocab_size", kMaxVocabulary);
  spec.hidden = size_field(config, "hidden_size", kMaxWidth);
  spec.intermediate = size_field(config, "intermediate_size", kMaxWidth);
  spec.layers = size_field(config, "num_hidden_layers", kMaxCount);
  spec.heads = size_field(config, "num_attention_heads", kMaxCount);
  spec.key_value_heads = size_field(config, "num_key_value_heads", spec.heads, spec.heads);
  spec.head_width = size_field(config, "head_dim", kMaxCount, spec.hidden / spec.heads);
  if (spec.heads % spec.key_value_heads != 0)
    throw InputError("\"num_key_value_heads\" must divide \"num_attention_heads\"");
  if (spec.head_width % 2 != 0)
    throw InputError("\"head_dim\" is {}; RoPE needs an even one", spec.head_width);
  spec.max_positions = member_or(config, "max_position_embeddings", family.max_positions);
  spec.norm_epsilon = member_or(config, "rms_norm_eps", family.norm_epsilon);
  spec.initializer_range = member_or(config, "initializer_range", 0.02);
  if (spec.norm_epsilon < 0 || spec.initializer_range < 0)
    throw InputError("\"rms_norm_eps\" and \"initializer_range\" cannot be negative");
  spec.tied = member_or(config, "tie_word_embeddings", family.tied);
  spec.attention_bias = member_or(config, "attention_bias", false);
  spec.mlp_bias = member_or(config, "mlp_bias", false);
  spec.rope_frequencies = rope_frequencies(config, spec.head_width, family.rope_theta);
  if (const Json& pad = member(config, "pad_token_id"); pad.is_number_integer()) {
    spec.padding_token = pad.get<int64_t>() + (pad < 0 ? spec.vocabulary : 0);
  }
  spec.dtype = member_or(config, "dtype", member_or<std::string>(config, "torch_dtype", ""));
  const Json& eos = member(config, "eos_token_id");
  if (const Json& first = eos.is_array() && !eos.empty() ? eos[0] : eos; first.is_number_integer())
    spec.eos = first.get<Token>();
  return spec;
}

std::string layer_prefix(int64_t layer) { return fmt::format("model.layers.{}.", layer); }

Layout ModelSpec::layout() const {
  using Kind = Parameter::Kind;
  Layout layout;
  const auto add_norm = [&](const std::string& name) {
    layout.add_joined({{name + ".weight", {hidden}, Kind::norm}});
  };
  const auto add_projections = [&](const std::string& prefix,
                                   std::initializer_list<std::pair<const char*, int64_t>> parts,
                                   int64_t inputs, bool biased) {
    std::vector<Parameter> weights;
    std::vector<Parameter> biases;
    for (const auto& [name, outputs] : parts) {
      weights.push_back({prefix + name + ".weight", {outputs, inputs}, Kind::matrix});
      if (biased) biases.push_back({prefix + name + ".bias", {outputs}, Kind::bias});
    }
    layout.add_joined(weights);
    layout.add_joined(biases);
  };
  const int64_t queries = heads * head_width;
  const int64_t keys = key_value_heads * head_width;
  add_projections("model.", {{"embed_tokens", vocabulary}}, hidden, false);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string prefix = layer_prefix(layer);
    add_norm(prefix + "input_layernorm");
    add_projections(prefix + "self_attn.", {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, hidden,
                    attention_bias);
    add_projections(prefix + "self_attn.", {{"o_proj", hidden}}, queries, attention_bias);
    add_norm(prefix + "post_attention_layernorm");
    add_projections(prefix + "mlp.", {{"gate_proj", intermediate}, {"up_proj", intermediate}}, hidden,
                    mlp_bias);
    add_projections(prefix + "mlp.", {{"down_proj", hidden}}, intermediate, mlp_bias);
  }
  add_norm("model.norm");
  if (!tied) add_projections("", {{"lm_head", vocabulary}}, hidden, false);
  return layout;
}

int64_t ModelSpec::layer_matrix_size() const {
  return hidden * (2 * (heads + key_value_heads) * head_width + 3 * intermediate);
}

}  // namespace prefopt
