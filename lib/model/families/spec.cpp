#include "model/families/spec.h"

#include <algorithm>
#include <cmath>

#include "base/text/unicode.h"
#include "model/families/config_fields.h"
#include "model/families/layer_builder.h"
#include "model/families/quantization.h"

namespace prefopt {
namespace {

/// Refuses a field that changes the maths, unless it is null or has the one value that is implemented.
void refuse_unimplemented(const Family& family, const Json& config) {
  Json implemented{{"attention_dropout", 0},    {"resid_pdrop", 0},  {"embd_pdrop", 0},
                   {"rope_interleaved", false}, {"is_causal", true}, {"use_bidirectional_attention", false}};
  if (family.style == Family::Style::gemma4) implemented["use_bidirectional_attention"] = "vision";
  if (family.style == Family::Style::qwen3_5) implemented["attn_output_gate"] = true;
  if (family.style == Family::Style::lfm2) implemented["conv_bias"] = false;
  if (family.feed_forward == Family::FeedForward::mixtral_experts) implemented["router_jitter_noise"] = 0;
  for (const auto& [key, wanted] : implemented.items()) {
    const Json& value = member(config, key);
    if (value.is_null() || value == wanted) continue;
    throw InputError(
        "\"{}\": {} is not supported (supported: {}){}", key, excerpt(value.dump()), wanted.dump(),
        wanted == 0 ? "; this noise does not change what the model computes when it is served, so "
                      "set it to 0 in a copy of the model's folder"
                    : "");
  }
}

void add_embedding(ModelSpec& spec, const Json& config) {
  Block& block = spec.blocks.emplace_back(spec.prefix);
  Embedding& embedding = spec.embedding;
  embedding.weight =
      block.add_tensor("embed_tokens.weight", {spec.vocabulary, spec.hidden}, Parameter::Kind::matrix);
  if (spec.family->is_gemma()) embedding.scale = std::sqrt(spec.hidden);
  if (spec.family->style == Family::Style::granite)
    embedding.scale = factor_field(config, "embedding_multiplier");
  if (const Json& pad = member(config, "pad_token_id"); pad.is_number_integer())
    embedding.padding_token = pad.get<int64_t>() + (pad < 0 ? spec.vocabulary : 0);

  if (spec.family->style != Family::Style::gemma4) return;
  const int64_t width = size_or_zero(config, "hidden_size_per_layer_input", kMaxCount);
  if (width == 0) return;
  const int64_t rows = size_field(config, "vocab_size_per_layer_input", kMaxVocabulary);
  if (rows < spec.vocabulary)
    throw InputError("a \"vocab_size_per_layer_input\" below \"vocab_size\" is not supported");
  spec.cross_layer_elements = size_field(config, "num_hidden_layers", kMaxCount) * width;
  const TensorId table = block.add_tensor("embed_tokens_per_layer.weight", {rows, spec.cross_layer_elements},
                                          Parameter::Kind::matrix);
  embedding.per_layer = {
      {table, std::sqrt(width), embedding.padding_token},
      block.add_projection({{{"per_layer_model_projection", spec.cross_layer_elements}}, spec.hidden}),
      Norm(block, "per_layer_projection_norm", width, spec.norm),
      width};
}

void add_head(ModelSpec& spec, const Json& config, bool has_reward_head) {
  Head::Spec head{spec.tied ? Head::Kind::tied_language : Head::Kind::language,
                  spec.vocabulary,
                  spec.hidden,
                  spec.norm,
                  spec.prefix,
                  spec.family->names.final_norm};
  if (has_reward_head) {
    head.kind = Head::Kind::reward;
  } else if (spec.family->style == Family::Style::granite) {
    head.logit_scale = 1 / factor_field(config, "logits_scaling");
  } else if (!member(config, "final_logit_softcapping").is_null()) {
    head.logit_cap = factor_field(config, "final_logit_softcapping");
  }
  spec.head = {spec.blocks.emplace_back(""), head};
}

}  // namespace

ModelSpec parse_model_spec(const Json& stated, int64_t max_length) {
  ModelSpec spec;
  static_cast<Architecture&>(spec) = find_architecture(stated);
  const Family& family = *spec.family;
  const Json config = with_defaults(family, stated);
  refuse_unimplemented(family, config);
  spec.vocabulary = size_field(config, "vocab_size", kMaxVocabulary);
  spec.hidden = size_field(config, "hidden_size", kMaxWidth);
  spec.max_positions = size_field(config, "max_position_embeddings", INT32_MAX);
  const bool adds_one = family.style == Family::Style::gemma3 || family.style == Family::Style::qwen3_5;
  spec.norm = {member_or(config, "rms_norm_eps", -1.0), adds_one ? 1.0F : 0.0F};
  spec.initializer_range = member_or(config, "initializer_range", 0.02);
  if (spec.norm.epsilon < 0 || spec.initializer_range < 0)
    throw InputError("\"rms_norm_eps\" and \"initializer_range\" must be numbers that are not negative");
  spec.tied = member_or(config, "tie_word_embeddings", false);

  add_embedding(spec, config);
  add_layers(spec, config, max_length);
  add_head(spec, config, is_reward_model(stated));
  parse_quantization(spec, stated);

  spec.dtype = member_or(config, "dtype", member_or<std::string>(config, "torch_dtype", ""));
  const Json& eos = member(config, "eos_token_id");
  if (const Json& first = eos.is_array() && !eos.empty() ? eos[0] : eos; first.is_number_integer())
    spec.eos = first.get<Token>();
  return spec;
}

Layout ModelSpec::layout() const {
  Layout layout(naming);
  for (size_t index = 0; const Block& block : blocks) {
    layout.begin_block(index++);
    block.add_to(layout);
  }
  return layout;
}

ProjectionSpec ModelSpec::widest_projection() const {
  ProjectionSpec widest;
  for (const Block& block : blocks) {
    for (const ProjectionSpec& each : block.projections()) {
      if (each.inputs + each.outputs() > widest.inputs + widest.outputs()) widest = each;
    }
  }
  return widest;
}

}  // namespace prefopt
