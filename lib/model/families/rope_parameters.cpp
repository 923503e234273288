#include "model/families/rope_parameters.h"

#include <algorithm>

#include "base/text/unicode.h"

namespace prefopt {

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

}  // namespace prefopt
