#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace prefopt::foreign {

class Translation;
struct Settings;

/// A key of another trainer, and ours for the same thing.
struct Rule {
  std::string_view theirs;  ///< its spellings, with spaces between
  std::string_view ours;
  std::string_view their_default{};  ///< YAML
  std::string_view difference{};     ///< in meaning
};

/// How another trainer's settings become prefopt's.
struct Dialect {
  std::string_view id;
  std::string_view name;
  std::span<const Rule> copied;     ///< whose values carry over as they are
  std::span<const Rule> converted;  ///< that `convert` carries over, listed here to be named in errors
  /// Shell patterns, with spaces between, of the keys that do not bear on the result.
  std::string_view incidental;
  void (*convert)(Translation&);
};

Dialect trl();
Dialect open_instruct();
Dialect maxtext();
Dialect safe_synthesizer();

/// If MaxText would read the settings over those of its dpo.yml, adds those and returns true.
bool inherit_maxtext_dpo(Settings& settings);

inline std::array<Dialect, 4> dialects() { return {trl(), open_instruct(), maxtext(), safe_synthesizer()}; }

/// The words of a Rule's `theirs`, or of `incidental`.
std::vector<std::string> split_names(std::string_view names);

/// For one of their keys in a prefopt config: whose it is, and what it is called here.
std::optional<std::string> explain_key(const std::string& key);

}  // namespace prefopt::foreign
