#include "model/families/rope_spec.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/text/unicode.h"

namespace prefopt {
namespace {

/// Llama 3's factor on a frequency. It scales down wavelengths that are long compared with the original
/// context, keeps short ones, and interpolates between them.
double llama3_scale(double frequency, const Json& parameters) {
  const double low = rope_number(parameters, "low_freq_factor");
  const double high = rope_number(parameters, "high_freq_factor");
  const double waves = rope_number(parameters, kOriginalPositions) * frequency / (2 * std::numbers::pi);
  double kept = waves > high ? 1 : 0;
  if (high > low) kept = std::clamp((waves - low) / (high - low), 0.0, 1.0);
  return kept + (1 - kept) / rope_number(parameters, "factor");
}

/// YaRN's factor on a frequency. It scales down low ones, keeps high ones, and interpolates by pair index.
double yarn_scale(int64_t pair, int64_t rotated, const Json& parameters) {
  const auto pair_that_turns = [&](const char* key, double fallback) {
    const double turns = member_or(parameters, key, 0.0) > 0 ? rope_number(parameters, key) : fallback;
    return static_cast<double>(rotated) *
           std::log(rope_number(parameters, kOriginalPositions) / (2 * std::numbers::pi * turns)) /
           (2 * std::log(rope_number(parameters, "rope_theta")));
  };
  const bool whole = member_or(parameters, "truncate", true);
  const double fast = pair_that_turns("beta_fast", 32);
  const double slow = pair_that_turns("beta_slow", 1);
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(slow) : slow, static_cast<double>(rotated - 1));
  const double slowed =
      std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
  return 1 - slowed + slowed / rope_number(parameters, "factor");
}

double longrope_scale(int64_t pair, int64_t rotated, const Json& parameters, bool is_long) {
  const char* key = is_long ? "long_factor" : "short_factor";
  const Json& factors = member(parameters, key);
  if (!factors.is_array() || std::ssize(factors) != rotated / 2 || !factors[pair].is_number() ||
      factors[pair] <= 0)
    throw InputError("RoPE needs a \"{}\" of {} positive numbers", key, rotated / 2);
  return 1 / factors[pair].get<double>();
}

/// The factor by which yarn and longrope multiply cos and sin.
double attention_factor(const std::string& type, const Json& parameters) {
  if (type != "yarn" && type != "longrope") return 1;
  const double growth = std::log(std::max(rope_number(parameters, "factor"), 1.0));
  const double above = member_or(parameters, "mscale", 0.0);
  const double below = member_or(parameters, "mscale_all_dim", 0.0);
  double usual =
      above != 0 && below != 0 ? (1 + 0.1 * above * growth) / (1 + 0.1 * below * growth) : 1 + 0.1 * growth;
  if (type == "longrope")
    usual = std::sqrt(1 + growth / std::log(rope_number(parameters, kOriginalPositions)));
  return rope_number(parameters, "attention_factor", usual);
}

}  // namespace

double rope_number(const Json& parameters, const char* key, double fallback) {
  const double value = member_or(parameters, key, fallback);
  if (value <= 0) throw InputError("RoPE needs a positive \"{}\"", key);
  return value;
}

Json rope_parameters(const Family& family, const Json& config, bool sliding) {
  const Json& scaling = member(config, "rope_scaling");
  const Json& stated = member(config, "rope_parameters");
  const bool by_layer = family.sliding == Family::Sliding::interleaved;
  Json parameters = scaling.empty() ? stated : scaling;
  if (by_layer) {
    if (!std::ranges::all_of(stated, [](const Json& value) { return value.is_object() || value.is_null(); }))
      throw InputError("\"rope_parameters\" of {} must be given for each layer type", family.model_type);
    parameters = member(stated, sliding ? "sliding_attention" : "full_attention");
    if (!sliding && !scaling.empty()) parameters.update(scaling);
  }
  if (parameters.is_null()) parameters = Json::object();
  if (!parameters.is_object() || std::ranges::any_of(parameters, &Json::is_object))
    throw InputError("the RoPE parameters {} are not supported", excerpt(parameters.dump()));

  const auto assume = [&](const char* key, const Json& value) {
    if (member(parameters, key).is_null()) parameters[key] = value;
  };
  assume("rope_type", member_or<std::string>(parameters, "type", "default"));
  assume("rope_theta",
         member(config,
                sliding && family.style == Family::Style::gemma3 ? "rope_local_base_freq" : "rope_theta"));
  assume("partial_rotary_factor", member_or(config, "partial_rotary_factor", 1.0));
  if (!by_layer && !member(config, kOriginalPositions).is_null())
    parameters[kOriginalPositions] = config[kOriginalPositions];
  assume(kOriginalPositions, member(config, "max_position_embeddings"));
  Json& type = parameters["rope_type"];
  if (family.fused && (type == "su" || type == "yarn")) type = "longrope";  // Phi-3's old names for it
  if (type == "yarn" || type == "longrope")
    assume("factor",
           rope_number(config, "max_position_embeddings") / rope_number(parameters, kOriginalPositions));
  return parameters;
}

RopeSpec parse_rope(const Family& family, const Json& config, bool sliding, int64_t head_width,
                    int64_t max_length) {
  const Json parameters = rope_parameters(family, config, sliding);
  const auto type = member_or<std::string>(parameters, "rope_type", "");
  constexpr std::array<std::string_view, 6> kTypes{"default", "linear",   "llama3",
                                                   "yarn",    "longrope", "proportional"};
  if (std::ranges::count(kTypes, type) == 0)
    throw InputError("RoPE of the type \"{}\" is not supported (supported: {})", excerpt(type),
                     fmt::join(kTypes, ", "));
  const double share = rope_number(parameters, "partial_rotary_factor");
  const auto turning = static_cast<int64_t>(static_cast<double>(head_width) * std::min(share, 1.0));
  // Proportional RoPE pairs the halves of the whole head, and gives the slowest pairs a frequency of zero.
  const int64_t rotated = type == "proportional" ? head_width : turning;
  if (share > 1 || (rotated < head_width && !family.partial_rope) || rotated % 2 != 0 || rotated == 0) {
    throw InputError(
        "RoPE on {} of a head's {} values (\"partial_rotary_factor\": {}) is not supported for {}", rotated,
        head_width, share, family.model_type);
  }
  const auto theta = static_cast<float>(rope_number(parameters, "rope_theta"));
  RopeSpec rope{
      {},
      attention_factor(type, parameters),
      type == "longrope" && static_cast<double>(max_length) > rope_number(parameters, kOriginalPositions)};
  if (family.model_type == "ministral3") {
    rope.query_growth = member_or(parameters, "llama_4_scaling_beta", 0.0);
    rope.original_positions =
        std::llround(std::clamp(rope_number(parameters, kOriginalPositions), 1.0, 1e18));
  }
  for (int64_t pair = 0; pair < rotated / 2; ++pair) {
    // Use float32 like transformers, since the position multiplies any difference in rounding.
    double frequency = 1 / std::pow(theta, static_cast<float>(2 * pair) / static_cast<float>(rotated));
    if (type == "linear") frequency /= rope_number(parameters, "factor");
    if (type == "proportional")
      frequency = pair < turning / 2 ? frequency / rope_number(parameters, "factor", 1) : 0;
    if (type == "llama3") frequency *= llama3_scale(frequency, parameters);
    if (type == "yarn") frequency *= yarn_scale(pair, rotated, parameters);
    if (type == "longrope") frequency *= longrope_scale(pair, rotated, parameters, rope.is_long);
    rope.frequencies.push_back(static_cast<float>(frequency));
  }
  return rope;
}

}  // namespace prefopt
