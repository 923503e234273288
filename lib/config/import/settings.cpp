#include "config/import/settings.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/text_file.h"
#include "config/options/yaml_file.h"

namespace prefopt::foreign {
namespace {

Settings flatten(const YAML::Node& document, const std::string& file) {
  const YAML::Node model = document["model"];
  if (model.IsDefined() && model.IsMap() && model["path"].IsDefined())
    throw InputError("{} is a prefopt config already; `prefopt train` runs it", file);
  Settings settings;
  for (const auto& entry : document) {
    const std::string& key = entry.first.Scalar();
    const bool is_section = key == "training" || key == "privacy" || key == "data" || key == "dpo" ||
                            key == "lora" || key == "trl";
    if (!is_section || !entry.second.IsMap()) {
      settings.put(key, entry.second);
      continue;
    }
    for (const auto& inner : entry.second) settings.put(key + "." + inner.first.Scalar(), inner.second);
  }
  return settings;
}

}  // namespace

void Settings::put(const std::string& key, const YAML::Node& value) {
  constexpr size_t kMostKeys = 5000;
  if (values.erase(key) == 0) keys.push_back(key);
  if (keys.size() > kMostKeys)
    throw InputError("there are more than the limit of {} settings; name a trainer's config", kMostKeys);
  values.emplace(key, value);
}

Settings read_settings(const std::string& file) {
  const std::string content = read_text(expand_home(file), kMaxConfigBytes);
  std::exception_ptr not_yaml;
  YAML::Node document;
  try {
    document = parse_yaml_map(content, file);
  } catch (const InputError&) {
    not_yaml = std::current_exception();
  }
  // A shell script may happen to parse as YAML, but its keys would then hold spaces or `=`.
  const bool has_names =
      document.IsMap() && std::all_of(document.begin(), document.end(), [](const auto& entry) {
        return entry.first.Scalar().find_first_of(" =") == std::string::npos;
      });
  if (has_names) return flatten(document, file);
  Settings settings = at_place(file, [&] { return parse_command_line(content); });
  const bool is_named_yaml = file.ends_with(".yaml") || file.ends_with(".yml") || file.ends_with(".json");
  if (not_yaml && (settings.keys.empty() || is_named_yaml)) std::rethrow_exception(not_yaml);
  if (settings.keys.empty())
    throw InputError("{} has no settings; name a trainer's config, or a script with its flags", file);
  return settings;
}

}  // namespace prefopt::foreign
