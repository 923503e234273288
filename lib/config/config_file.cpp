#include "config/config_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text_file.h"
#include "base/unicode.h"
#include "config/batch_size.h"
#include "config/consistency.h"
#include "config/options.h"
#include "config/value_types.h"

namespace prefopt {
namespace {

constexpr size_t kMaxConfigBytes = size_t{1} << 20;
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

YAML::Node parse_document(const fs::path& path) {
  const std::string content = read_text(path, kMaxConfigBytes);
  for (const char* misplaced :
       {":\u00A0", "\n\u00A0"}) {  // Text copied from a web page has them, and they do not show.
    const size_t at = content.find(misplaced);
    if (at == std::string::npos) continue;
    throw InputError("{}:{}: a no-break space stands where YAML needs a plain one; type the space again",
                     path.string(),
                     1 + std::ranges::count(std::string_view(content).substr(0, at + 1), '\n'));
  }
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(content);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) {
      throw InputError("{}:{}: a second YAML document starts here; a config is one document", path.string(),
                       documents[1].Mark().line + 1);
    }
    if (!documents.empty() && !documents[0].IsMap()) {
      throw InputError("{}: expected a YAML map with sections such as `model:` and `data:`", path.string());
    }
    return documents.empty() ? YAML::Node() : documents[0];
  } catch (const YAML::Exception& error) {
    const bool tabs = content.find("\n\t") != std::string::npos;
    throw InputError("{}:{}: not valid YAML ({}){}", path.string(), error.mark.line + 1, error.msg,
                     tabs ? "; indent with spaces, not tabs" : "");
  }
}

void apply_file(Config& config, const fs::path& path) {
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
      } else if (!integer(1, kConfigFormat).read(value)) {
        throw InputError("format_version is {}, and this prefopt reads up to {}; upgrade prefopt",
                         describe(value), kConfigFormat);
      }
    });
  };
  const YAML::Node document = parse_document(path);
  for (const auto& section : document) {
    const std::string& name = section.first.Scalar();
    if (section.second.IsMap() && name.find('.') == std::string::npos) {
      for (const auto& entry : section.second)
        apply(name + "." + entry.first.Scalar(), entry.first, entry.second);
    } else if (!section.second.IsNull() || !is_section(name)) {
      apply(name, section.first, section.second);
    }
  }
}

YAML::Node parse_override(const Option& option, const std::string& value) {
  // YAML would cut a path at " #" and make a map of one with ": ". Quotes, brackets and null keep their
  // meaning.
  const bool structured = value.empty() || value == "null" || value == "~" || value.starts_with('"') ||
                          value.starts_with('\'') || (value.starts_with('[') && value.ends_with(']')) ||
                          (value.starts_with('{') && value.ends_with('}'));
  if (option.is_text && !structured) return YAML::Node(value);
  try {
    return YAML::Load(value);
  } catch (const YAML::Exception& error) {
    throw InputError("the value of {} is not valid YAML ({})", option.key, error.msg);
  }
}

void apply_override(Config& config, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos) {
    throw InputError("\"{}\" is not KEY=VALUE, as in training.max_steps=10", excerpt(assignment));
  }
  const Option& option = find_option(assignment.substr(0, equals));
  set_option(config, option, parse_override(option, assignment.substr(equals + 1)));
}

}  // namespace

Config default_config() {
  Config config;
  for (const Option& option : options()) {
    if (!option.default_value.empty()) set_option(config, option, YAML::Load(option.default_value));
  }
  config.privacy.dp_enabled.reset();
  return config;
}

Config load_config(const fs::path& path, std::span<const std::string> overrides) {
  Config config = default_config();
  config.output.dir = (fs::path("runs") / path.stem()).string();
  apply_file(config, path);
  for (const std::string& assignment : overrides) {
    at_place("command line", [&] { apply_override(config, assignment); });
  }
  at_place(path.string(), [&] { check_consistency(config); });
  return config;
}

std::string resolved_yaml(const Config& config) {
  std::string yaml = fmt::format("{}\nformat_version: {}\n", kResolvedHeading, kConfigFormat);
  std::string section;
  for (const Option& option : options()) {
    const size_t dot = option.key.find('.');
    if (section != option.key.substr(0, dot)) {
      section = option.key.substr(0, dot);
      yaml += fmt::format("\n{}:\n", section);
    }
    yaml += fmt::format("  {}: {}\n", option.key.substr(dot + 1), option.write(config));
  }
  return yaml;
}

bool is_resolved_config(const fs::path& path) {
  return fs::is_regular_file(path) && LineReader(path, kMaxConfigBytes).next() == kResolvedHeading;
}

std::vector<std::string> result_differences(const Config& earlier, const Config& now, int64_t ranks,
                                            std::optional<int64_t> accepted_size) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view key, const auto& was, const auto& is) {
    if (was != is) differences.push_back(fmt::format("{} (was {}, now {})", key, was, is));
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
