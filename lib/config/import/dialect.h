#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace prefopt::foreign {

class Translation;
struct Settings;

/// Maps a key of another trainer to prefopt's key for the same thing.
struct Rule {
  std::string_view theirs;  ///< the key's spellings, separated by spaces
  std::string_view ours;
  std::string_view their_default{};  ///< the other trainer's default, as YAML
  std::string_view difference{};     ///< how the two keys differ in meaning
};

/// The rules that translate another trainer's settings into prefopt's.
struct Dialect {
  std::string_view id;
  std::string_view name;
  std::span<const Rule> copied;     ///< keys whose values carry over unchanged
  std::span<const Rule> converted;  ///< keys that `convert` imports, listed so that errors can name them
  /// Space-separated shell patterns of the keys that do not affect the result.
  std::string_view incidental;
  void (*convert)(Translation&);
  /// Keys that only this trainer has. If any are listed, a file is detected as this trainer's by them alone.
  std::string_view marker_keys{};
  bool has_training_arguments = false;  ///< whether it also takes transformers' TrainingArguments
};

Dialect trl();
Dialect open_instruct();
Dialect axolotl();
Dialect llama_factory();
Dialect maxtext();
Dialect safe_synthesizer();

/// Adds the defaults of MaxText's dpo.yml if MaxText would read it under `settings`. Returns whether it did.
bool inherit_maxtext_dpo(Settings& settings);

inline std::array<Dialect, 6> dialects() {
  return {trl(), open_instruct(), maxtext(), safe_synthesizer(), axolotl(), llama_factory()};
}

/// Splits a space-separated list, such as Rule::theirs or Dialect::incidental.
std::vector<std::string> split_names(std::string_view names);

/// Advice on another trainer's key in a prefopt config: whose key it is, and what prefopt calls it.
std::optional<std::string> explain_key(const std::string& key);

}  // namespace prefopt::foreign
