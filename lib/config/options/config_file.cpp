#include "config/options/config_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/os/text_file.h"
#include "base/text/unicode.h"
#include "config/batch_size.h"
#include "config/objectives.h"
#include "config/options/consistency.h"
#include "config/options/migration.h"
#include "config/options/options.h"
#include "config/options/value_types.h"
#include "config/options/yaml_file.h"

namespace prefopt {
namespace {

constexpr std::string_view kResolvedHeading = "# Every option of this run, as prefopt resolved it.";

std::string describe(const YAML::Node& node) {
  if (node.IsScalar()) return fmt::format("\"{}\"", excerpt(node.Scalar()));
  if (node.IsNull()) return "null";
  return node.IsMap() ? "this map" : "this list";
}

void set_option(Config& config, const Option& option, const YAML::Node& value) {
  if (!at_place(option.key, [&] { return option.read(config, value); })) {
    throw InputError("{} cannot be {}: expected {}", option.key, describe(value), option.values);
  }
}

bool is_section(const std::string& name) {
  return std::ranges::any_of(options(),
                             [&](const Option& option) { return option.key.starts_with(name + "."); });
}

/// Applies a YAML file's keys to `config`, adds them to `stated`, and returns the file's `format_version`.
int apply_file(Config& config, const fs::path& path, std::set<std::string>& stated) {
  int format = kConfigFormat;
  std::map<std::string, int> lines;
  const auto apply = [&](const std::string& key, const YAML::Node& name, const YAML::Node& value) {
    const int line = name.Mark().line + 1;
    at_place(fmt::format("{}:{}", path.string(), line), [&] {
      if (const auto [first, is_new] = lines.emplace(key, line); !is_new) {
        throw InputError("{} is already set on line {}; keep one", key, first->second);
      }
      if (is_section(key)) {
        throw InputError("`{}` is a section: put its keys on indented lines below it, as `key: value`", key);
      }
      if (key != "format_version") {
        set_option(config, find_option(key), value);
        stated.insert(key);
      } else if (const auto version = integer(1, kConfigFormat).read(value)) {
        format = static_cast<int>(*version);
      } else {
        throw InputError("format_version is {}, and this prefopt reads up to {}; upgrade prefopt",
                         describe(value), kConfigFormat);
      }
    });
  };
  const YAML::Node document = parse_yaml_map(read_text(path, kMaxConfigBytes), path);
  for (const auto& section : document) {
    const std::string& name = section.first.Scalar();
    if (section.second.IsMap() && name.find('.') == std::string::npos) {
      for (const auto& entry : section.second)
        apply(name + "." + entry.first.Scalar(), entry.first, entry.second);
    } else if (!section.second.IsNull() || !is_section(name)) {
      apply(name, section.first, section.second);
    }
  }
  return format;
}

/// Whether all of the text is one YAML value, with no second value or comment after it.
bool is_one_value(const std::string& text) {
  try {
    return parse_yaml("[" + text + "]").size() == 1 && !parse_yaml(text).IsNull();
  } catch (const YAML::Exception&) {
    return false;
  }
}

YAML::Node parse_override(const Option& option, const std::string& value) {
  // YAML would cut a path at " #" and make a map of one with ": ". Null keeps its meaning, and so do quotes
  // and brackets that enclose the whole value.
  const auto is_enclosed = [&](char open, char close) {
    return value.starts_with(open) && value.ends_with(close);
  };
  const bool is_null = value.empty() || value == "null" || value == "~";
  const bool is_quoted = (is_enclosed('"', '"') || is_enclosed('\'', '\'')) && is_one_value(value) &&
                         parse_yaml(value).IsScalar();
  const bool is_structured = is_enclosed('[', ']') || is_enclosed('{', '}');
  if (option.is_text && !is_null && !is_quoted && !is_structured) return YAML::Node(value);
  try {
    const YAML::Node node = parse_yaml(value);
    if (is_structured && !is_one_value(value))
      throw YAML::ParserException(node.Mark(), "more text follows the value");
    return node;
  } catch (const YAML::Exception& error) {
    const std::string_view advice = advice_on_yaml(value);
    throw InputError(
        "the value of {} is not valid YAML ({}){}", option.key, error.msg,
        advice.empty() && option.is_text ? "; if it is one text, put YAML's quotes around it" : advice);
  }
}

/// Applies `KEY=VALUE`, and returns the key.
std::string apply_override(Config& config, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos) {
    throw InputError("\"{}\" is not KEY=VALUE, as in training.max_steps=10", excerpt(assignment));
  }
  set_from_command_line(config, assignment.substr(0, equals), assignment.substr(equals + 1));
  return assignment.substr(0, equals);
}

/// Gives TRL's defaults to the options that GRPO, RLOO and distillation share with rounds, unless they are
/// stated.
void apply_defaults_of_objective(Config& config, const std::set<std::string>& stated) {
  if (!config.objective.algo && config.model.teacher) config.objective.algo = Algo::distill;
  if (find_algorithm(config.objective.algo).default_samples == 0) return;
  if (!stated.contains("online.samples"))
    config.online.samples = find_algorithm(config.objective.algo).default_samples;
  if (!stated.contains("online.max_tokens")) config.online.max_tokens = kEpisodeTokens;
}

}  // namespace

void set_from_command_line(Config& config, const std::string& key, const std::string& value) {
  const Option& option = find_option(key);
  set_option(config, option, parse_override(option, value));
}

Config default_config() {
  Config config;
  for (const Option& option : options()) {
    if (!option.default_value.empty()) set_option(config, option, YAML::Load(option.default_value));
  }
  config.privacy.dp_enabled.reset();
  return config;
}

Config default_config_of(Algo algo) {
  Config config = default_config();
  config.objective.algo = algo;
  apply_defaults_of_objective(config, {});
  return config;
}

Config load_config(const fs::path& path, std::span<const std::string> overrides, bool needs_rows) {
  Config config = default_config();
  config.output.dir = (fs::path("runs") / path.stem()).string();
  std::set<std::string> stated;
  if (while_reading(path.string(), [&] { return apply_file(config, path, stated); }) == 1)
    migrate_format_1(config);
  for (const std::string& assignment : overrides) {
    at_place("command line", [&] { stated.insert(apply_override(config, assignment)); });
  }
  apply_defaults_of_objective(config, stated);
  at_place(path.string(), [&] { check_consistency(config, needs_rows); });
  return config;
}

std::string to_yaml(const std::function<std::string(const Option&)>& line_of) {
  std::string yaml;
  std::string_view section;
  for (const Option& option : options()) {
    const std::string line = line_of(option);
    if (line.empty()) continue;
    if (section != section_of(option.key)) {
      section = section_of(option.key);
      yaml += fmt::format("\n{}:\n", section);
    }
    yaml += fmt::format("  {}: {}\n", name_of(option.key), line);
  }
  return yaml;
}

int format_of_config(const fs::path& path) {
  Config unused;
  std::set<std::string> stated;
  return apply_file(unused, path, stated);
}

std::string resolved_yaml(Config config, int format) {
  config.output.overwrite = false;
  return fmt::format("{}\nformat_version: {}\n{}", kResolvedHeading, format,
                     to_yaml([&](const Option& option) { return option.write(config); }));
}

bool is_resolved_config(const fs::path& path) {
  return fs::is_regular_file(path) && LineReader(path, kMaxConfigBytes).next() == kResolvedHeading;
}

std::vector<Difference> result_differences(const Config& earlier, const Config& now, int64_t ranks,
                                           std::optional<int64_t> accepted_size) {
  std::vector<Difference> differences;
  const auto compare = [&](const std::string& key, const auto& was, const auto& is) {
    if (was != is) differences.push_back({key, fmt::to_string(was), fmt::to_string(is)});
  };
  for (const Option& option : options()) {
    if (option.effect == Option::Effect::result)
      compare(option.key, option.write(earlier), option.write(now));
  }
  if (const int64_t size = effective_batch_size(now.training, ranks); size != accepted_size)
    compare("training.effective_batch_size", effective_batch_size(earlier.training, ranks), size);
  return differences;
}

}  // namespace prefopt
