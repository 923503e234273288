#include "report/findings/local_paths.h"

#include "base/text/unicode.h"
#include "report/run_files.h"

namespace prefopt {
namespace {

bool starts_like_a_path(std::string_view word) {
  return std::ranges::any_of(std::array{"/", "~/", "./", "../"}, [&](std::string_view start) {
    return word.starts_with(start) && word.size() > start.size();
  });
}

/// Whether `name` is a local path. A hub id is not, nor is a name without a folder.
bool is_local_path(const std::string& name) {
  std::error_code absent;
  return name.find('/') != std::string::npos && (starts_like_a_path(name) || fs::exists(name, absent));
}

}  // namespace

std::string last_part_of(const std::string& name) {
  fs::path path = fs::path(name).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  const fs::path last = path.filename();
  const bool is_in_run = last == run_files::kModel || last == run_files::kAdapter || last == run_files::kBest;
  return is_in_run ? path.parent_path().filename() / last : last;
}

std::string published_path(const std::string& name) {
  return is_local_path(name) ? last_part_of(name) : name;
}

void remove_secrets(OnlineConfig& online) {
  const auto shorten = [](std::optional<std::vector<std::string>>& command) {
    if (!command || command->empty()) return;
    const bool has_arguments = command->size() > 1;
    command = {fs::path(command->front()).filename()};
    if (has_arguments) command->emplace_back("…");
  };
  for (JudgeConfig& judge : online.judge) shorten(judge.command);
  if (online.tools) shorten(online.tools->command);
}

Json ledger_without_local_paths(Json ledger) {
  const Json::json_pointer earlier("/earlier_runs");
  if (!ledger.contains(earlier)) return ledger;
  for (Json& run : ledger[earlier]) {
    run["name"] = published_path(member_or<std::string>(run, "name", ""));
  }
  return ledger;
}

RunRecord without_local_paths(RunRecord run) {
  std::map<std::string, std::string, std::greater<>> cuts;  // Each path sorts before its prefixes.
  const auto cut = [&](std::string& name) {
    if (!is_local_path(name)) return;
    std::string& part = cuts[name] = last_part_of(name);
    name = part;
  };
  Config& config = run.config;
  cut(config.output.dir);
  cut(config.model.path);
  for (auto* name : {&config.model.tokenizer, &config.model.chat_template, &config.model.adapter,
                     &config.model.reference, &config.model.teacher, &config.model.teacher_system}) {
    if (*name) cut(**name);
  }
  for (auto* sources : {&config.data.train, &config.data.eval}) {
    for (Source& source : *sources) {
      if (source.is_on_hub()) continue;
      // Messages name the files that a pattern matched, which all start with its folder.
      const size_t wildcard = source.path.find_first_of("*?[");
      const std::string folder = source.path.substr(0, source.path.rfind('/', wildcard) + 1);
      if (wildcard != std::string::npos && !folder.empty())
        cuts[" " + folder] = cuts[" " + expand_home(folder).string()] = " ";
      source.path = cuts[source.path] = last_part_of(source.path);
    }
  }
  for (JudgeConfig& judge : config.online.judge) {
    if (judge.url) judge.url = "not shown";
    if (judge.model) cut(*judge.model);
  }
  for (std::string& warning : run.summary.logged_warnings) {
    std::string text = " " + warning;
    for (const auto& [name, part] : cuts) text = replace_all(text, name, part);
    warning = text.substr(1);
  }
  return run;
}

std::string without_local_paths(const std::string& message) {
  std::string shown;
  for (size_t start = 0; start < message.size();) {
    const size_t end = std::min(message.find_first_of(" \"'`(),;", start), message.size());
    const std::string word = message.substr(start, end - start);
    shown += (starts_like_a_path(word) ? last_part_of(word) : word) + message.substr(end, 1);
    start = end + 1;
  }
  return shown;
}

}  // namespace prefopt
