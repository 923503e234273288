#include "model/families/layer_kinds.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text/unicode.h"
#include "model/families/config_fields.h"

namespace prefopt {
namespace {

/// A list's entry for one layer, or null if the config has no such list.
const Json& layer_entry(const Json& config, const char* key, int64_t layer) {
  const Json& list = member(config, key);
  if (list.is_null()) return list;
  if (!list.is_array() || std::ssize(list) <= layer)
    throw InputError("\"{}\" must have an entry for each layer", key);
  return list[layer];
}

bool is_nth(const Json& config, const char* key, int64_t layer) {
  return (layer + 1) % size_field(config, key, kMaxWidth) == 0;
}

/// Whether a layer of Granite 4 or SmolLM3 has RoPE. Those of all other families do.
bool has_rope(const Family& family, const Json& config, int64_t layer) {
  if (family.feed_forward == Family::FeedForward::granite_shared)
    return member(config, "position_embedding_type") == "rope";
  if (family.sliding != Family::Sliding::unrotated) return true;
  const Json& flag = layer_entry(config, "no_rope_layers", layer);  // Despite the name, 1 means RoPE.
  return flag.is_null() ? !is_nth(config, "no_rope_layer_interval", layer) : flag == 1 || flag == true;
}

bool has_window(const Family& family, const Json& config) {
  using Sliding = Family::Sliding;
  const bool is_always_on = family.sliding == Sliding::all || family.sliding == Sliding::interleaved ||
                            family.sliding == Sliding::alternating;
  return family.sliding != Sliding::none && !member(config, "sliding_window").is_null() &&
         (is_always_on || member_or(config, "use_sliding_window", false));
}

/// Returns a layer's entry in `layer_types`, or the family's default if the config has no such list.
Json layer_type(const Family& family, const Json& config, int64_t layer) {
  using Sliding = Family::Sliding;
  const bool is_granite_4 = family.feed_forward == Family::FeedForward::granite_shared;
  if (const Json& stated = layer_entry(config, "layer_types", layer); !stated.is_null())
    return is_granite_4 && stated == "attention" ? "full_attention" : stated;
  if (is_granite_4) return "mamba";
  if (family.style == Family::Style::qwen3_5 && !is_nth(config, "full_attention_interval", layer))
    return "linear_attention";
  if (const Json& listed = member(config, "full_attn_idxs"); family.style == Family::Style::lfm2)
    return listed.is_null() || std::ranges::count(listed, Json(layer)) > 0 ? "full_attention" : "conv";
  bool slides = has_window(family, config);
  if (family.sliding == Sliding::upper) slides &= layer >= member_or<int64_t>(config, "max_window_layers", 0);
  if (family.sliding == Sliding::unrotated) slides &= !has_rope(family, config, layer);
  if (family.sliding == Sliding::alternating) slides &= layer % 2 == 0;
  if (family.sliding == Sliding::interleaved) slides &= !is_nth(config, "sliding_window_pattern", layer);
  return slides ? "sliding_attention" : "full_attention";
}

/// Returns the config keys that override the heads of one Gemma 4 layer.
Json own_head_fields(const Json& config, int64_t layer, bool slides) {
  if (!config.contains("per_layer_config")) {
    if (slides) return Json::object();
    Json fields{{"head_dim", member(config, "global_head_dim")}};
    if (const Json& heads = member(config, "num_global_key_value_heads");
        !heads.is_null() && member_or(config, "attention_k_eq_v", false))
      fields["num_key_value_heads"] = heads;
    return fields;
  }
  // transformers pads the layers' numbers with zeros, to the width of the largest.
  for (int width = 1; width <= 4; ++width) {
    const Json& fields = member(config["per_layer_config"], fmt::format("{:0{}}", layer, width));
    for (const auto& [key, value] : fields.items()) {
      if (key != "head_dim" && key != "num_key_value_heads")
        throw InputError(
            "\"per_layer_config\": \"{}\" is not supported (supported: head_dim, num_key_value_heads)",
            excerpt(key));
    }
    if (!fields.empty()) return fields;
  }
  return Json::object();
}

ops::Heads parse_heads(const Family& family, const Json& config, int64_t layer, bool slides) {
  using Style = Family::Style;
  const Json own = family.style == Style::gemma4 ? own_head_fields(config, layer, slides) : Json::object();
  const auto field = [&](const char* key, int64_t limit, int64_t fallback) {
    return size_field(own.contains(key) ? own : config, key, limit, fallback);
  };
  const int64_t query = size_field(config, "num_attention_heads", kMaxCount);
  ops::Heads heads{query, field("num_key_value_heads", query, query),
                   field("head_dim", kMaxCount, size_field(config, "hidden_size", kMaxWidth) / query)};
  if (query % heads.key_value != 0)
    throw InputError("\"num_key_value_heads\" must divide \"num_attention_heads\"");
  if (heads.width % 2 != 0) throw InputError("\"head_dim\" is {}; RoPE needs an even one", heads.width);
  if (family.style == Style::gemma3)
    heads.scale = 1 / std::sqrt(size_field(config, "query_pre_attn_scalar", kMaxWidth));
  if (family.style == Style::gemma4) heads.scale = 1;
  if (family.style == Style::granite) heads.scale = factor_field(config, "attention_multiplier");
  if (slides) heads.window = size_field(config, "sliding_window", INT32_MAX);
  return heads;
}

/// Makes each of the last `count` layers borrow keys and values from the last earlier layer of its type.
void share_keys(std::vector<LayerKind>& kinds, int64_t count) {
  auto own = std::views::reverse(std::span(kinds).first(kinds.size() - count));
  for (LayerKind& kind : std::span(kinds).last(count)) {
    const auto lender = std::ranges::find(own, kind.slides, &LayerKind::slides);
    if (lender == own.end() || lender->heads != kind.heads)
      throw InputError(
          "\"num_kv_shared_layers\" is {}, and leaves a layer none like it to take its keys from", count);
    kind.borrows_keys = lender->lends_keys = true;
  }
}

}  // namespace

const char* expert_count_key(const Family& family, const Json& config) {
  const bool is_local =
      family.feed_forward != Family::FeedForward::qwen3_5_experts && config.contains("num_local_experts");
  return is_local ? "num_local_experts" : "num_experts";
}

std::vector<LayerKind> parse_layer_kinds(const Family& family, const Json& config) {
  const bool is_gemma_4 = family.style == Family::Style::gemma4;
  const int64_t count = size_field(config, "num_hidden_layers", kMaxCount);
  std::vector<LayerKind> kinds;
  for (int64_t layer = 0; layer < count; ++layer) {
    // transformers gives the last layer of Gemma 4 no window, whatever its type.
    const Json type = is_gemma_4 && layer + 1 == count ? "full_attention" : layer_type(family, config, layer);
    const bool is_recurrent = (family.style == Family::Style::qwen3_5 && type == "linear_attention") ||
                              (family.style == Family::Style::lfm2 && type == "conv");
    const bool slides = type == "sliding_attention" && has_window(family, config);
    if (!is_recurrent && !slides && type != "full_attention") {
      throw InputError(
          "\"layer_types\": {} is not supported (supported: full_attention, sliding_attention in a model "
          "with a window, linear_attention in Qwen3.5, and conv in LFM2)",
          excerpt(type.dump()));
    }
    kinds.push_back({.is_recurrent = is_recurrent,
                     .slides = slides,
                     .rotates = has_rope(family, config, layer),
                     .heads = parse_heads(family, config, layer, slides)});
  }
  if (is_gemma_4) share_keys(kinds, size_or_zero(config, "num_kv_shared_layers", count));
  return kinds;
}

}  // namespace prefopt
