#include "model/spec.h"

#include <algorithm>
#include <cmath>

#include "base/unicode.h"

namespace prefopt {
namespace {

constexpr int64_t kMaxWidth = 1 << 20;
constexpr int64_t kMaxCount = 1 << 12;

/// Fields that change the maths, with the one value of each, besides null, that the decoder implements.
void refuse_unimplemented(const Json& config) {
  const Json implemented{{"attention_dropout", 0}, {"resid_pdrop", 0},
                         {"embd_pdrop", 0},        {"rope_interleaved", false},
                         {"is_causal", true},      {"use_bidirectional_attention", false}};
  for (const auto& [key, wanted] : implemented.items()) {
    const Json& value = member(config, key);
    if (value.is_null() || value == wanted) continue;
    throw InputError("\"{}\": {} is not supported (supported: {})", key, excerpt(value.dump()),
                     wanted.dump());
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

/// A list's entry for one layer, or null if the config has no such list.
const Json& layer_entry(const Json& config, const char* key, int64_t layer) {
  const Json& list = member(config, key);
  if (list.is_null()) return list;
  if (!list.is_array() || std::ssize(list) <= layer)
    throw InputError("\"{}\" must have an entry for each layer", key);
  return list[layer];
}

LayerSpec parse_layer(const Family& family, const Json& config, int64_t layer) {
  using Sliding = Family::Sliding;
  const auto is_nth = [&](const char* key) { return (layer + 1) % size_field(config, key, kMaxWidth) == 0; };
  LayerSpec spec;
  if (family.sliding == Sliding::unrotated) {
    const Json& flag = layer_entry(config, "no_rope_layers", layer);  // Despite the name, 1 means RoPE.
    spec.rotates = flag.is_null() ? !is_nth("no_rope_layer_interval") : flag == 1 || flag == true;
  }
  const bool switched = family.sliding == Sliding::upper || family.sliding == Sliding::unrotated;
  const bool has_window = family.sliding != Sliding::none && !member(config, "sliding_window").is_null() &&
                          (!switched || member_or(config, "use_sliding_window", false));
  if (const Json& type = layer_entry(config, "layer_types", layer); !type.is_null()) {
    spec.slides = has_window && type == "sliding_attention";
    if (spec.slides || type == "full_attention") return spec;
    throw InputError(
        "\"layer_types\": {} is not supported (supported: full_attention, and sliding_attention in a model "
        "with a window)",
        excerpt(type.dump()));
  }
  spec.slides = has_window;
  if (family.sliding == Sliding::upper)
    spec.slides &= layer >= member_or<int64_t>(config, "max_window_layers", 0);
  if (family.sliding == Sliding::unrotated) spec.slides &= !spec.rotates;
  if (family.sliding == Sliding::interleaved) spec.slides &= !is_nth("sliding_window_pattern");
  return spec;
}

ops::Gate parse_gate(const Family& family, const Json& config) {
  const char* key = family.as_gemma ? "hidden_activation" : "hidden_act";
  const auto name = member_or<std::string>(config, key, family.as_gemma ? "gelu_pytorch_tanh" : "silu");
  if (name == "silu" || name == "swish") return {};
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return ops::kTanhGelu;
  throw InputError("\"{}\": \"{}\" is not supported (supported: silu, gelu_pytorch_tanh)", key,
                   excerpt(name));
}

void describe_branches(ModelSpec& spec, const Json& config) {
  using Bias = Family::Bias;
  const Family& family = *spec.family;
  const bool attention_bias = family.bias >= Bias::attention && member_or(config, "attention_bias", false);
  const bool mlp_bias = family.bias == Bias::any && member_or(config, "mlp_bias", false);
  const int64_t queries = spec.heads * spec.head_width;
  const int64_t keys = spec.key_value_heads * spec.head_width;
  BranchSpec& attention = spec.attention;
  BranchSpec& mlp = spec.mlp;
  attention.in = {{{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}},
                  spec.hidden,
                  attention_bias || family.bias == Bias::query_key_value};
  attention.out = {{{"self_attn.o_proj", spec.hidden}}, queries, attention_bias};
  mlp.in = {
      {{"mlp.gate_proj", spec.intermediate}, {"mlp.up_proj", spec.intermediate}}, spec.hidden, mlp_bias};
  mlp.out = {{{"mlp.down_proj", spec.hidden}}, spec.intermediate, mlp_bias};
  if (family.fused) {
    attention.in.modules = {{"self_attn.qkv_proj", queries + 2 * keys}};
    mlp.in.modules = {{"mlp.gate_up_proj", 2 * spec.intermediate}};
  }
  if (family.norms != Family::Norms::after) {
    attention.norm_before = "input_layernorm";
    mlp.norm_before =
        family.norms == Family::Norms::both ? "pre_feedforward_layernorm" : "post_attention_layernorm";
  }
  if (family.norms != Family::Norms::before) {
    attention.norm_after = "post_attention_layernorm";
    mlp.norm_after = "post_feedforward_layernorm";
  }
}

void add_norm(Layout& layout, const std::string& prefix, const std::string& name, int64_t width) {
  if (!name.empty()) layout.add_joined({{prefix + name + ".weight", {width}, Parameter::Kind::norm}});
}

void add_projection(Layout& layout, const std::string& prefix, const ProjectionSpec& projection) {
  std::vector<Parameter> weights;
  std::vector<Parameter> biases;
  for (const auto& [name, outputs] : projection.modules) {
    weights.push_back({prefix + name + ".weight", {outputs, projection.inputs}, Parameter::Kind::matrix});
    if (projection.biased) biases.push_back({prefix + name + ".bias", {outputs}, Parameter::Kind::bias});
  }
  layout.add_joined(weights);
  layout.add_joined(biases);
}

}  // namespace

ModelSpec parse_model_spec(const Json& stated, int64_t max_length) {
  const Family& family = find_family(stated);
  const Json config = with_defaults(family, stated);
  refuse_unimplemented(config);
  ModelSpec spec;
  spec.family = &family;
  spec.vocabulary = size_field(config, "vocab_size", kMaxVocabulary);
  spec.hidden = size_field(config, "hidden_size", kMaxWidth);
  spec.intermediate = size_field(config, "intermediate_size", kMaxWidth);
  spec.heads = size_field(config, "num_attention_heads", kMaxCount);
  spec.key_value_heads = size_field(config, "num_key_value_heads", spec.heads, spec.heads);
  spec.head_width = size_field(config, "head_dim", kMaxCount, spec.hidden / spec.heads);
  if (spec.heads % spec.key_value_heads != 0)
    throw InputError("\"num_key_value_heads\" must divide \"num_attention_heads\"");
  if (spec.head_width % 2 != 0)
    throw InputError("\"head_dim\" is {}; RoPE needs an even one", spec.head_width);
  spec.max_positions = size_field(config, "max_position_embeddings", INT32_MAX);
  spec.norm_epsilon = member_or(config, "rms_norm_eps", -1.0);
  spec.initializer_range = member_or(config, "initializer_range", 0.02);
  if (spec.norm_epsilon < 0 || spec.initializer_range < 0)
    throw InputError("\"rms_norm_eps\" and \"initializer_range\" must be numbers that are not negative");
  spec.tied = member_or(config, "tie_word_embeddings", false);

  const int64_t layer_count = size_field(config, "num_hidden_layers", kMaxCount);
  for (int64_t layer = 0; layer < layer_count; ++layer)
    spec.layers.push_back(parse_layer(family, config, layer));
  describe_branches(spec, config);
  if (std::ranges::any_of(spec.layers, &LayerSpec::slides))
    spec.window = size_field(config, "sliding_window", INT32_MAX);
  for (const bool slides : {false, true})
    spec.ropes.at(slides ? 1 : 0) = parse_rope(family, config, slides, spec.head_width, max_length);
  spec.gate = parse_gate(family, config);
  spec.attention_scale =
      1 /
      std::sqrt(family.as_gemma ? size_field(config, "query_pre_attn_scalar", kMaxWidth) : spec.head_width);
  if (family.as_gemma) {
    spec.embedding_scale = std::sqrt(spec.hidden);
    spec.norm_offset = 1;
  }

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
  Layout layout;
  add_projection(layout, "model.", {{{"embed_tokens", vocabulary}}, hidden});
  for (int64_t layer = 0; layer < layer_count(); ++layer) {
    const std::string prefix = layer_prefix(layer);
    for (const BranchSpec* branch : {&attention, &mlp}) {
      add_norm(layout, prefix, branch->norm_before, hidden);
      add_projection(layout, prefix, branch->in);
      if (branch == &attention && family->query_key_norm != Family::QueryKeyNorm::none) {
        const bool whole = family->query_key_norm == Family::QueryKeyNorm::projection;
        add_norm(layout, prefix, "self_attn.q_norm", (whole ? heads : 1) * head_width);
        add_norm(layout, prefix, "self_attn.k_norm", (whole ? key_value_heads : 1) * head_width);
      }
      add_projection(layout, prefix, branch->out);
      add_norm(layout, prefix, branch->norm_after, hidden);
    }
  }
  add_norm(layout, "model.", "norm", hidden);
  if (!tied) add_projection(layout, "", {{{"lm_head", vocabulary}}, hidden});
  return layout;
}

int64_t ModelSpec::layer_matrix_size() const {
  return hidden * (2 * (heads + key_value_heads) * head_width + 3 * intermediate);
}

}  // namespace prefopt
