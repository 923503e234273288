#pragma once

#include <string>
#include <vector>

#include "base/json/json.h"

namespace prefopt {

/// A component of `tokenizer.json` as a flat list: empty for null, and a Sequence's parts under `parts_key`.
inline std::vector<LargeJson> flatten_component(const LargeJson& spec, const std::string& parts_key) {
  constexpr size_t kMostParts = 64;
  if (spec.is_null()) return {};
  if (spec.at("type") != "Sequence") return std::vector<LargeJson>(1, spec);
  std::vector<LargeJson> parts;
  for (const LargeJson& part : spec.at(parts_key)) {
    for (LargeJson& inner : flatten_component(part, parts_key)) parts.push_back(std::move(inner));
    if (parts.size() > kMostParts)
      throw InputError("there are more {} than the limit of {}", parts_key, kMostParts);
  }
  return parts;
}

}  // namespace prefopt
