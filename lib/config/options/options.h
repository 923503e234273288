#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <string>
#include <vector>

#include "base/json/json.h"
#include "config/config.h"

namespace prefopt {

/// One config key. Parsing, validation, the resolved config and the reference page all come from it.
struct Option {
  /// Whether two runs that differ in this option are different runs.
  enum class Effect : uint8_t { result, incidental };

  std::string key;
  std::string default_value;  ///< YAML, spelled as `write` spells it; empty if there is none
  std::string values;         ///< the type and range, in words
  Json schema;                ///< the type and range, as JSON Schema
  std::string help;
  Effect effect;
  bool is_text;
  std::function<bool(Config&, const YAML::Node&)> read;  ///< false for a value outside `values`
  std::function<std::string(const Config&)> write;
};

/// Every option, in the order of the reference page.
const std::vector<Option>& options();

/// The option named `key`. For an unknown key, the InputError suggests the nearest or the equivalent one.
const Option& find_option(const std::string& key);

/// The section of a key: "training" for "training.seed".
inline std::string_view section_of(std::string_view key) { return key.substr(0, key.find('.')); }
inline std::string_view name_of(std::string_view key) { return key.substr(key.rfind('.') + 1); }

}  // namespace prefopt
