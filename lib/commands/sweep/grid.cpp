#include "commands/sweep/grid.h"

#include <algorithm>
#include <set>

#include "base/crypto/hash.h"
#include "base/text/unicode.h"
#include "config/options/config_file.h"
#include "config/options/options.h"
#include "config/options/value_types.h"
#include "config/options/yaml_file.h"

namespace prefopt {

namespace {

/// A key and the values that it takes, as they would be typed.
struct Axis {
  std::string key;
  std::vector<std::string> values;
};

std::string as_typed(const YAML::Node& item) {
  if (item.IsScalar()) return item.Scalar();
  YAML::Emitter flow;
  flow << YAML::Flow << item;
  return item.IsNull() ? "null" : flow.c_str();
}

/// The axis that an assignment states, unless its value is no list.
std::optional<Axis> parse_axis(const std::string& assignment) {
  const size_t equals = assignment.find("=[");
  if (equals == std::string::npos || equals != assignment.find('=')) return std::nullopt;
  Axis axis{assignment.substr(0, equals), {}};
  const Option& option = find_option(axis.key);
  try {
    for (const YAML::Node& item : parse_yaml(assignment.substr(equals + 1)))
      axis.values.push_back(as_typed(item));
  } catch (const YAML::Exception& error) {
    throw InputError("the values of {} are not a list ({}); write them in quotes, as in '{}=[A, B]'",
                     axis.key, error.msg, axis.key);
  }
  if (axis.values.empty()) throw InputError("{} has no values; list at least one", axis.key);
  if (section_of(axis.key) == "distributed" || axis.key == "output.dir" || axis.key == "training.device")
    throw InputError("{} cannot vary within a sweep; give it one value", axis.key);
  std::set<std::string> seen;
  for (Config scratch = default_config(); const std::string& value : axis.values) {
    set_from_command_line(scratch, axis.key, value);
    if (!seen.insert(option.write(scratch)).second)
      throw InputError("{} has the value {} twice; keep one", axis.key, excerpt(value));
  }
  return axis;
}

/// A value as a part of a folder's name. One that had to change gets a digest, so that no two are alike.
std::string as_folder_name(const std::string& value) {
  constexpr size_t kLongest = 24;
  std::string name;
  for (const char c : value.substr(value.rfind('/') + 1)) {
    const bool is_plain =
        std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '.' || c == '-' || c == '_';
    if (is_plain && name.size() < kLongest) name += c;
  }
  return name == value ? name : fmt::format("{}-{:.6}", name, digest_of(value));
}

}  // namespace

Grid::Grid(const fs::path& config, std::span<const std::string> assignments) {
  constexpr size_t kMostAxes = 5;
  std::vector<Axis> axes;
  std::vector<std::string> fixed;
  size_t count = 1;
  for (const std::string& assignment : assignments) {
    const std::string key = assignment.substr(0, assignment.find('='));
    const auto axis = at_place("command line", [&] { return parse_axis(assignment); });
    const auto sets_it = [&](const std::string& other) { return other.starts_with(key + "="); };
    if (axis && std::ranges::count_if(assignments, sets_it) > 1)
      throw InputError("{} is given twice; keep one", key);
    axis ? axes.push_back(*axis) : fixed.push_back(assignment);
    count *= axis ? axis->values.size() : 1;
    if (count > kMostRuns || axes.size() > kMostAxes)
      throw InputError("a sweep takes at most {} runs and {} keys; list fewer values", kMostRuns, kMostAxes);
  }
  if (count < 2)
    throw InputError(
        "there is nothing to sweep; list two or more values, as in 'training.learning_rate=[1e-5, 1e-4]'");

  for (size_t index = 0; index < count; ++index) {
    GridPoint& point = points.emplace_back();
    std::vector<std::string> overrides = fixed;
    for (size_t stride = count; const auto& [key, values] : axes) {
      const std::string& value = values[index / (stride /= values.size()) % values.size()];
      overrides.push_back(fmt::format("{}={}", key, value));
      const Json parsed = Json::parse(value, nullptr, false);
      point.settings[key] = parsed.is_discarded() ? Json(value) : parsed;
      point.name += fmt::format(
          "{}{}-{}", point.name.empty() ? "" : "_", name_of(key),
          as_folder_name(parsed.is_number_float() ? fmt::to_string(parsed.get<double>()) : value));
    }
    point.config = at_place(point.name, [&] { return load_config(config, overrides); });
    folder = point.config.output.dir;
    point.config.output.dir = fs::path(folder) / point.name;
  }
}

}  // namespace prefopt
