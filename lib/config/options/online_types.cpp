#include "config/options/online_types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text/unicode.h"

namespace prefopt {

namespace {

constexpr int64_t kMostParallel = 64;
constexpr Range kSeconds{.high = 1e6, .open_low = true};

ValueType<std::vector<std::string>> command_words() {
  ValueType<std::vector<std::string>> words = text_list();
  words.description = "a list of the program and its arguments, such as [python3, program.py]";
  return words;
}

// Each of the next two calls `visit` with the name, the field and the type of each entry of a map.

constexpr auto kJudgeEntries = [](auto& judge, const auto& visit) {
  visit("command", judge.command, command_words());
  visit("url", judge.url, server_url(kJudgeKeyVariable));
  visit("model", judge.model, text("a name"));
  visit("criteria", judge.criteria, text("a text"));
  visit("parallel", judge.parallel, integer(1, kMostParallel));
  visit("timeout_seconds", judge.timeout_seconds, number(kSeconds));
  visit("check", judge.check, choice<CheckKind>());
  visit("column", judge.column, text("a column's name"));
  visit("pattern", judge.pattern, text("a regular expression"));
  visit("weight", judge.weight, number({.low = -1e6, .high = 1e6}));
  visit("name", judge.name, text("a name"));
};

constexpr auto kToolsEntries = [](auto& tools, const auto& visit) {
  visit("command", tools.command, command_words());
  visit("per_episode", tools.per_episode, boolean());
  visit("parallel", tools.parallel, integer(1, kMostParallel));
  visit("timeout_seconds", tools.timeout_seconds, number(kSeconds));
  visit("max_result_bytes", tools.max_result_bytes, integer(64, 1 << 20));
};

/// Reads a map into a struct of optionals. `what` names the map in errors, and `advice` follows an unknown
/// key.
template <class T>
T read_entries(const YAML::Node& node, const auto& entries, std::string_view what, std::string_view advice) {
  T value;
  std::set<std::string> seen;
  for (const auto& entry : node) {
    const std::string& key = entry.first.Scalar();
    if (!seen.insert(key).second) throw InputError("{} has `{}` twice; keep one", what, excerpt(key));
    std::vector<std::string> known;
    entries(value, [&](const char* name, auto& field, const auto& type) {
      if (key != known.emplace_back(name) || is_unset(entry.second, "null")) return;
      field = type.read(entry.second);
      if (!field) throw InputError("{}'s `{}` must be {}", what, name, type.description);
    });
    if (std::ranges::count(known, key) == 0)
      throw InputError("{} has no key \"{}\" (known: {}){}", what, excerpt(key), fmt::join(known, ", "),
                       key.find(':') == std::string::npos ? advice : "; put a space after each colon");
  }
  return value;
}

std::vector<std::string> stated_entries(const auto& value, const auto& entries) {
  std::vector<std::string> stated;
  entries(value, [&](const char* name, const auto& field, const auto& type) {
    if (field) stated.push_back(fmt::format("{}: {}", name, type.write(*field)));
  });
  return stated;
}

Json schema_of_entries(const auto& blank, const auto& entries) {
  Json map{{"type", "object"}, {"additionalProperties", false}};
  entries(blank, [&](const char* name, const auto& /*field*/, const auto& type) {
    map["properties"][name] = type.schema;
  });
  return map;
}

/// The key that says what kind of judge this is.
std::string_view kind_of(const JudgeConfig& judge) {
  return judge.command ? "command" : judge.url ? "url" : judge.check ? "check" : "model";
}

/// The keys that have an effect on a judge.
std::set<std::string_view> keys_of(const JudgeConfig& judge) {
  std::set<std::string_view> keys{kind_of(judge), "weight", "name"};
  if (judge.command || judge.url) keys.insert("timeout_seconds");
  if (keys.contains("url")) keys.insert({"model", "criteria", "parallel"});
  if (keys.contains("check") && judge.check != CheckKind::think_format)
    keys.insert(judge.check == CheckKind::regex ? "pattern" : "column");
  return keys;
}

void check_judge(const JudgeConfig& judge) {
  if (judge.command && judge.command->empty())
    throw InputError("a judge's `command` is empty; name a program");
  if (kind_of(judge) == "model" && !judge.model)
    throw InputError("a judge's map needs one of `check`, `command`, `url` and `model`");
  if (judge.url && !judge.command && !judge.model)
    throw InputError("a judge with a `url` needs the name of its `model` too");
  if (judge.check == CheckKind::regex && !judge.pattern) throw InputError("`check: regex` needs a `pattern`");
  const std::set<std::string_view> keys = keys_of(judge);
  kJudgeEntries(judge, [&](const char* name, const auto& field, const auto& /*type*/) {
    if (field && !keys.contains(name))
      throw InputError(
          "`{}` has no effect beside a judge's `{}`; remove it, or list it as a judge of its own", name,
          kind_of(judge) == "check" ? fmt::format("check: {}", judge.check.value_or(CheckKind()))
                                    : std::string(kind_of(judge)));
  });
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-';
  };
  if (judge.name && !std::ranges::all_of(*judge.name, is_plain))
    throw InputError("a judge's `name` goes into metrics; use only letters, digits, _ and -");
}

std::optional<JudgeConfig> read_judge(const YAML::Node& node) {
  JudgeConfig judge;
  if (!node.IsMap()) {
    judge.model = text("").read(node);
    if (judge.model && judge.model->find("://") != std::string::npos)
      throw InputError("a chat endpoint is named as {{url: URL, model: NAME}}");
    const std::string name = judge.model.value_or("");
    if (parse_choice<CheckKind>(name))
      throw InputError("a checker is named as {{check: {0}}}, and a reward model's folder as ./{0}", name);
    if (name.ends_with(".py") || name.ends_with(".sh"))
      throw InputError("a program is named as {{command: [{}, {}]}}",
                       name.ends_with(".py") ? "python3" : "sh", excerpt(name));
    return judge.model ? std::optional(judge) : std::nullopt;
  }
  judge = read_entries<JudgeConfig>(
      node, kJudgeEntries, "a judge",
      fmt::format("; an endpoint's key goes in the variable {}", kJudgeKeyVariable));
  check_judge(judge);
  return judge;
}

std::optional<std::vector<JudgeConfig>> read_judges(const YAML::Node& node) {
  constexpr size_t kMostJudges = 32;
  std::vector<JudgeConfig> judges;
  if (is_unset(node, "null")) return judges;
  for (size_t index = 0; index < (node.IsSequence() ? node.size() : 1); ++index) {
    if (index == kMostJudges) throw InputError("the list has more than the limit of {} judges", kMostJudges);
    const std::optional<JudgeConfig> judge = read_judge(node.IsSequence() ? node[index] : node);
    if (!judge) return std::nullopt;
    if (judge->name && std::ranges::count(judges, judge->name, &JudgeConfig::name) > 0)
      throw InputError("two judges have the name \"{}\"; rename one", excerpt(*judge->name));
    judges.push_back(*judge);
  }
  if (judges.empty()) return std::nullopt;
  if (std::ranges::all_of(judges, [](const JudgeConfig& judge) { return judge.weight == 0; }))
    throw InputError("every judge has a weight of 0, so all rewards would be 0; raise one");
  return judges;
}

std::string write_judges(const std::vector<JudgeConfig>& judges) {
  std::vector<std::string> written;
  for (const JudgeConfig& judge : judges) {
    const std::vector<std::string> entries = stated_entries(judge, kJudgeEntries);
    written.push_back(judge.model && entries.size() == 1 ? text("").write(*judge.model)
                                                         : fmt::format("{{{}}}", fmt::join(entries, ", ")));
  }
  return written.empty()       ? "null"
         : written.size() == 1 ? written[0]
                               : fmt::format("[{}]", fmt::join(written, ", "));
}

}  // namespace

ValueType<std::vector<JudgeConfig>> judges_type() {
  const Json one = any_of({text("").schema, schema_of_entries(JudgeConfig(), kJudgeEntries)});
  return {
      "{check: KIND}, {command: [program, arguments]}, {url, model}, a reward model, a list of those, or "
      "null",
      any_of({one, {{"type", "array"}, {"items", one}}, {{"type", "null"}}}), read_judges, write_judges,
      true};
}

ValueType<ToolsConfig> tools_type() {
  const auto read = [](const YAML::Node& node) -> std::optional<ToolsConfig> {
    if (!node.IsMap()) return std::nullopt;
    auto tools = read_entries<ToolsConfig>(node, kToolsEntries, "the server", "");
    if (!tools.command || tools.command->empty())
      throw InputError("name the server's program, as in {{command: [python3, server.py]}}");
    return tools;
  };
  const auto write = [](const ToolsConfig& tools) {
    return fmt::format("{{{}}}", fmt::join(stated_entries(tools, kToolsEntries), ", "));
  };
  return {"{command: [program, arguments]}", schema_of_entries(ToolsConfig(), kToolsEntries), read, write};
}

std::vector<std::string> judge_names(std::span<const JudgeConfig> judges) {
  std::vector<std::string> names;
  for (const JudgeConfig& judge : judges) {
    const std::string kind(judge.check ? format_as(*judge.check) : judge.url ? "endpoint" : kind_of(judge));
    const auto is_taken = [&](const std::string& name) {
      return std::ranges::count(names, name) + std::ranges::count(judges, name, &JudgeConfig::name) > 0;
    };
    std::string name = judge.name.value_or(kind);
    for (int copy = 2; !judge.name && is_taken(name); ++copy) name = fmt::format("{}_{}", kind, copy);
    names.push_back(std::move(name));
  }
  return names;
}

}  // namespace prefopt
