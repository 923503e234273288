#include "model/params/naming.h"

#include <algorithm>

#include "base/text/unicode.h"

namespace prefopt {

std::vector<std::string> Naming::spellings(const std::string& name) const {
  std::vector<std::string> names{name, name};
  for (const auto& [from, to] : published) names[0] = replace_all(names[0], from, to);
  for (const auto& [from, to] : accepted) names.push_back(replace_all(name, from, to));
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

bool Naming::carries(std::string_view name) const {
  if (std::ranges::any_of(unused, [&](const std::string& start) { return name.starts_with(start); }))
    return true;
  return has_towers && name.find("language_model.") == std::string_view::npos && name != kHead &&
         name != kRewardHead;
}

}  // namespace prefopt
