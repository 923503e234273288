#include "model/rope_spec.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/unicode.h"

namespace prefopt {
namespace {

double positive(const Json& parameters, const char* key, double fallback = 0) {
  const double value = member_or(parameters, key, fallback);
  if (value <= 0) throw InputError("RoPE needs a positive \"{}\"", key);
  return value;
}

/// Llama 3 slows the waves that are long against the original context, keeps the short ones, and blends
/// between.
double llama3_scale(double frequency, const Json& parameters) {
  const double low = positive(parameters, "low_freq_factor");
  const double high = positive(parameters, "high_freq_factor");
  const double waves =
      positive(parameters, "original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
  double kept = waves > high ? 1 : 0;
  if (high > low) kept = std::clamp((waves - low) / (high - low), 0.0, 1.0);
  return kept + (1 - kept) / positive(parameters, "factor");
}

}  // namespace

std::vector<float> rope_frequencies(const Json& config, int64_t head_width, double default_theta) {
  const char* key = member(config, "rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  const Json& parameters = member(config, key);
  if (!parameters.is_null() &&
      (!parameters.is_object() || std::ranges::any_of(parameters, &Json::is_object))) {
    throw InputError("\"{}\": {} is not supported", key, excerpt(parameters.dump()));
  }
  if (member_or(parameters, "partial_rotary_factor", 1.0) != 1)
    throw InputError("\"partial_rotary_factor\" is not supported (supported: 1)");
  const auto type = member_or(parameters, "rope_type", member_or<std::string>(parameters, "type", "default"));
  if (type != "default" && type != "linear" && type != "llama3") {
    throw InputError("\"{}\" of the type \"{}\" is not supported (supported: default, linear, llama3)", key,
                     excerpt(type));
  }
  const auto theta =
      static_cast<float>(positive(parameters, "rope_theta", member_or(config, "rope_theta", default_theta)));
  std::vector<float> frequencies;
  for (int64_t index = 0; index < head_width; index += 2) {
    // In float32 like transformers: a position multiplies any difference in rounding.
    double frequency = 1 / std::pow(theta, static_cast<float>(index) / static_cast<float>(head_width));
    if (type == "linear") frequency /= positive(parameters, "factor");
    if (type == "llama3") frequency *= llama3_scale(frequency, parameters);
    frequencies.push_back(static_cast<float>(frequency));
  }
  return frequencies;
}

}  // namespace prefopt
