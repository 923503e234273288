#include <algorithm>
#include <set>
#include <span>

#include "base/error.h"
#include "base/text/unicode.h"
#include "config/import/settings.h"
#include "config/options/yaml_file.h"

namespace prefopt::foreign {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

bool is_flag(const std::string& word) { return word.starts_with("--"); }

/// Whether `word` is `name=value`. The name may have dots, as MaxText's do.
bool is_assignment(const std::string& word) {
  const size_t end = word.find_first_not_of(fmt::format("{}.", kNameLetters));
  return end != std::string::npos && end > 0 && word[end] == '=';
}

/// Splits a script into commands and words as a shell does, as far as launch scripts need.
class ShellLexer {
 public:
  explicit ShellLexer(std::string_view script) : rest_(script) {
    while (!rest_.empty()) take(pop());
    if (quote_ != 0) throw InputError("a quote is not closed; close it");
    end_command();
  }

  std::vector<Words> commands{1};
  std::set<std::string> ambiguous_variables;  ///< variables that were used after being set in several ways

 private:
  char pop() {
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  void add(std::string_view text) {
    bytes_ += text.size();
    if (bytes_ > 4 * kMaxConfigBytes)
      throw InputError("its variables expand beyond the limit of 4 MiB; write the flags out");
    word_ += text;
    in_word_ = true;
  }

  void take(char c) {
    if (c == quote_ || (quote_ == 0 && (c == '\'' || c == '"'))) {
      quote_ = quote_ == 0 ? c : '\0';
      in_word_ = true;
    } else if (c == '\\' && quote_ != '\'') {
      escape();
    } else if (c == '$' && quote_ != '\'') {
      expand();
    } else if (quote_ != 0 || std::string_view(" \t\n;&|#").find(c) == std::string_view::npos ||
               (c == '#' && in_word_)) {
      add({&c, 1});
    } else if (c == '#') {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    } else if (c == ' ' || c == '\t') {
      end_word();
    } else {
      end_command();
    }
  }

  void escape() {
    // Ignore spaces after a line-continuing backslash: they are invisible, and never intended.
    const size_t next = rest_.find_first_not_of(" \t");
    if (next != std::string_view::npos && rest_[next] == '\n') {
      rest_.remove_prefix(next + 1);
    } else if (!rest_.empty()) {
      add(std::string(1, pop()));
    }
  }

  /// Expands a shell variable. One that the script does not set stays as it is written.
  void expand() {
    const bool is_braced = rest_.starts_with('{') || rest_.starts_with('(');
    const size_t end = is_braced ? rest_.find_first_of("})") : rest_.find_first_not_of(kNameLetters);
    const std::string_view written =
        rest_.substr(0, end == std::string_view::npos ? end : end + (is_braced ? 1 : 0));
    rest_.remove_prefix(written.size());
    const std::string_view inner = is_braced ? written.substr(1, written.size() - 2) : written;
    // ${NAME:-default} and ${NAME?message}, each with or without the colon.
    const std::string name(inner.substr(0, inner.find_first_not_of(kNameLetters)));
    std::string_view operation = inner.substr(name.size());
    const bool needs_text = operation.starts_with(':');
    if (needs_text) operation.remove_prefix(1);
    const bool has_default = operation.starts_with('-') || operation.starts_with('=');
    const bool is_plain = inner == name || has_default || operation.starts_with('?');
    const auto known = written.starts_with('(') || !is_plain ? variables_.end() : variables_.find(name);
    if (known != variables_.end() && !(needs_text && known->second.empty())) {
      add(known->second);
      if (reassigned_.contains(name)) ambiguous_variables.insert(name);
    } else {
      add(has_default && !written.starts_with('(') ? std::string(operation.substr(1))
                                                   : "$" + std::string(written));
    }
  }

  void end_word() {
    if (!std::exchange(in_word_, false)) return;
    // A list of flags may have one on each line, with no backslashes.
    if (commands.back().empty() && commands.size() > 1 && is_flag(word_)) commands.pop_back();
    commands.back().push_back(std::exchange(word_, ""));
  }

  void end_command() {
    end_word();
    Words& words = commands.back();
    if (!words.empty() && words[0] == "export") words.erase(words.begin());
    if (words.empty()) return;
    if (words.size() == 1 && is_assignment(words[0])) {
      const size_t equals = words[0].find('=');
      const std::string name = words[0].substr(0, equals);
      const std::string value = words[0].substr(equals + 1);
      if (variables_.contains(name) && variables_[name] != value) reassigned_.insert(name);
      variables_[name] = value;
    }
    commands.emplace_back();
  }

  std::string_view rest_;
  std::map<std::string, std::string> variables_;
  std::set<std::string> reassigned_;
  std::string word_;
  bool in_word_ = false;
  char quote_ = 0;
  size_t bytes_ = 0;
};

YAML::Node value_of(std::span<const std::string> words) {
  if (words.size() > 1) return YAML::Node(Words(words.begin(), words.end()));
  const std::string word = words.empty() ? "true" : words[0];
  try {
    return word.starts_with('[') || word.starts_with('{') ? parse_yaml(word) : YAML::Node(word);
  } catch (const YAML::Exception&) {
    return YAML::Node(word);
  }
}

Settings settings_of(std::span<const std::string> words) {
  Settings settings;
  while (!words.empty()) {
    const std::string& word = words[0];
    const size_t equals = word.find('=');
    size_t used = 1;
    if (is_flag(word) && word != "--" && equals == std::string::npos) {
      while (used < words.size() && !is_flag(words[used]) && !words[used].starts_with('>') &&
             !words[used].starts_with("2>"))
        ++used;
      settings.put(replace_all(word.substr(2), "-", "_"), value_of(words.subspan(1, used - 1)));
    } else if ((is_flag(word) && word != "--") || is_assignment(word)) {
      const size_t start = is_flag(word) ? 2 : 0;
      settings.put(replace_all(word.substr(start, equals - start), "-", "_"),
                   value_of(Words{word.substr(equals + 1)}));
    } else {
      settings.program += word + " ";
    }
    for (const std::string& each : words.first(used)) {
      if (each.ends_with(".yaml") || each.ends_with(".yml"))
        settings.unread.push_back(fmt::format(
            "{}, which the command names; the defaults below stand in for its settings", excerpt(each)));
    }
    words = words.subspan(used);
  }
  return settings;
}

}  // namespace

Settings parse_command_line(std::string_view script) {
  const ShellLexer split(script);
  const std::vector<Words>& commands = split.commands;
  const auto count_settings = [](const Words& words) {
    return std::ranges::count_if(words, [&](const std::string& word) {
      return is_flag(word) || (words.size() > 1 && is_assignment(word));
    });
  };
  const Words& command = *std::ranges::max_element(commands, {}, count_settings);
  // The words before the program are the launcher's. Of those, only the number of ranks matters.
  auto program = std::find_if(command.rbegin(), command.rend(), [](const std::string& word) {
                   return word.ends_with(".py");
                 }).base();
  if (program != command.begin()) --program;
  if (program == command.begin())
    program = std::ranges::find_if(command, [](const std::string& word) {
      return !is_assignment(word) ||
             to_lower(word.substr(0, word.find('='))) == word.substr(0, word.find('='));
    });
  Settings settings = settings_of({program, command.end()});
  for (auto word = command.begin(); word != program; ++word) {
    const std::string name = replace_all(word->substr(0, word->find('=')), "-", "_");
    if (name != "__num_processes" && name != "__nproc_per_node" && name != "__nnodes" &&
        name != "__num_nodes")
      continue;
    const bool is_joined = word->size() > name.size();
    if (is_joined || word + 1 != program)
      settings.put(name.substr(2), YAML::Node(is_joined ? word->substr(name.size() + 1) : word[1]));
  }
  const auto most = count_settings(command);
  if (std::ranges::count_if(commands, [&](const Words& words) { return 2 * count_settings(words) > most; }) >
      1)
    settings.unread.emplace_back("the script's other long commands; this is the one with the most settings");
  for (const std::string& name : split.ambiguous_variables)
    settings.unread.push_back(
        fmt::format("the script's conditions; {} has the last value that it is given", excerpt(name)));
  return settings;
}

}  // namespace prefopt::foreign
