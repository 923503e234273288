#include "config/options/judge_type.h"

#include <fmt/ranges.h>

#include <set>

#include "base/text/unicode.h"

namespace prefopt {
namespace {

/// Calls `visit` with the name, the field and the type of each entry of a judge's map.
template <class JudgeReference, class Visit>
void for_each_judge_entry(JudgeReference& judge, const Visit& visit) {
  constexpr int64_t kMostParallel = 64;
  ValueType<std::vector<std::string>> words = text_list();
  words.description = "a list of the program and its arguments, such as [python3, judge.py]";
  visit("command", judge.command, words);
  visit("url", judge.url, server_url(kJudgeKeyVariable));
  visit("model", judge.model, text("a name"));
  visit("criteria", judge.criteria, text("a text"));
  visit("parallel", judge.parallel, integer(1, kMostParallel));
  visit("timeout_seconds", judge.timeout_seconds, number({.high = 1e6, .open_low = true}));
}

void check_judge(const JudgeConfig& judge) {
  if (judge.command && judge.command->empty())
    throw InputError("a judge's `command` is empty; name a program");
  if (judge.command.has_value() == judge.url.has_value())
    throw InputError("a judge's map needs either `command` or `url`; a reward model is named without a map");
  if (judge.url && !judge.model) throw InputError("a judge with a `url` needs the name of its `model` too");
  if (judge.command && (judge.model || judge.criteria || judge.parallel))
    throw InputError(
        "`model`, `criteria` and `parallel` have no effect beside a judge's `command`; remove them");
}

std::optional<JudgeConfig> read_judge(const YAML::Node& node) {
  JudgeConfig judge;
  if (!node.IsMap()) {
    judge.model = text("").read(node);
    if (judge.model && judge.model->find("://") != std::string::npos)
      throw InputError("a chat endpoint is named as {{url: URL, model: NAME}}");
    return judge.model ? std::optional(judge) : std::nullopt;
  }
  std::set<std::string> seen;
  for (const auto& entry : node) {
    const std::string& key = entry.first.Scalar();
    if (!seen.insert(key).second) throw InputError("a judge has `{}` twice; keep one", excerpt(key));
    std::vector<std::string> known;
    for_each_judge_entry(judge, [&](const char* name, auto& field, const auto& type) {
      if (key != known.emplace_back(name) || is_unset(entry.second, "null")) return;
      field = type.read(entry.second);
      if (!field) throw InputError("a judge's `{}` must be {}", name, type.description);
    });
    if (std::ranges::count(known, key) == 0)
      throw InputError("a judge has no key \"{}\" (known: {}); an endpoint's key goes in the variable {}",
                       excerpt(key), fmt::join(known, ", "), kJudgeKeyVariable);
  }
  check_judge(judge);
  return judge;
}

std::string write_judge(const JudgeConfig& judge) {
  if (!judge.command && !judge.url) return text("").write(judge.model.value_or(""));
  std::vector<std::string> entries;
  for_each_judge_entry(judge, [&](const char* name, const auto& field, const auto& type) {
    if (field) entries.push_back(fmt::format("{}: {}", name, type.write(*field)));
  });
  return fmt::format("{{{}}}", fmt::join(entries, ", "));
}

}  // namespace

ValueType<JudgeConfig> judge_type() {
  Json map{{"type", "object"}, {"additionalProperties", false}};
  const JudgeConfig blank;
  for_each_judge_entry(blank, [&](const char* name, const auto& /*field*/, const auto& type) {
    map["properties"][name] = type.schema;
  });
  return {"a reward model, {command: [program, arguments]} or {url, model}", any_of({text("").schema, map}),
          read_judge, write_judge, true};
}

}  // namespace prefopt
