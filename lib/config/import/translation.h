#pragma once

#include <algorithm>
#include <set>

#include "config/import/dialect.h"
#include "config/import/settings.h"
#include "config/options/config_file.h"
#include "config/options/value_types.h"

namespace prefopt::foreign {

/// The translation of another trainer's settings into a prefopt config. It accounts for every key: each is
/// carried over, is listed with the reason why not, or does not affect the result.
class Translation {
 public:
  /// Translates the settings. `its_trainer` names the TRL trainer; if it is empty, the file's name may hint.
  Translation(const Dialect& its_dialect, const Settings& its_settings, std::string its_file,
              std::string its_trainer);

  // The interface for dialects. `names` are a key's spellings, as in Rule::theirs.

  [[nodiscard]] bool has(std::string_view names) const { return !stated_name(names).empty(); }
  /// Returns a key's value, or null if it is absent, and marks the key as read.
  YAML::Node take(std::string_view names);
  /// Takes a key's value as `type`. A value of another type is listed as not carried over.
  template <class T>
  T take(std::string_view names, const ValueType<T>& type, const std::type_identity_t<T>& fallback) {
    const YAML::Node node = take(names);
    if (node.IsNull()) return fallback;
    const std::optional<T> value = has_variable(node) ? std::nullopt : type.read(node);
    if (!value) refuse(names, node, type.description);
    return value.value_or(fallback);
  }
  bool flag(std::string_view names, bool fallback);
  double real(std::string_view names, double fallback) {
    return take(names, number({.low = -1e300}), fallback);
  }
  std::string word(std::string_view names, const std::string& fallback = "");

  void copy(const Rule& rule);
  /// Sets the option `ours` from the foreign keys `names`. If none of them is stated, the value counts as
  /// their default; if `names` is empty, the trainer itself implies it.
  void set(std::string_view ours, const YAML::Node& value, std::string_view names);
  template <class T>
  void set(std::string_view ours, const T& value, std::string_view names) {
    set(ours, YAML::Node(fmt::to_string(value)), names);
  }
  /// Lists a stated key as not carried over, for a key whose loss does not change the result.
  void ignore(std::string_view names, std::string_view why);
  /// Lists a stated key as not carried over, for a key whose loss changes the result.
  void lose(std::string_view names, std::string_view why);
  [[nodiscard]] bool is_lost(std::string_view names) const { return lost_.contains(stated_name(names)); }
  /// Records a setting that the user must add.
  void require(std::string text) { missing_.push_back(std::move(text)); }
  /// Records a difference in meaning between the two trainers.
  void note(std::string text) {
    if (std::ranges::count(notes_, text) == 0) notes_.push_back(std::move(text));
  }

  /// The stated keys that this dialect does not know.
  [[nodiscard]] const std::vector<std::string>& unknown_keys() const { return unknown_keys_; }
  [[nodiscard]] bool carries_any() const { return carries_any_; }
  [[nodiscard]] const Config& config() const { return config_; }
  /// The translated config as YAML, with the origin of each key.
  [[nodiscard]] std::string yaml() const;
  /// The lost keys that would have changed the result, each with the reason.
  [[nodiscard]] std::map<std::string, std::string> changes() const;
  /// The lines that tell the user what is missing, lost or different.
  [[nodiscard]] std::vector<std::string> comments() const;

  const Dialect dialect;
  const Settings& settings;
  const std::string file;
  const std::string trainer;
  bool is_trainer_unknown = false;  ///< set if neither `trainer` nor the file identifies the TRL trainer

 private:
  static bool has_variable(const YAML::Node& node);
  /// The first of `names` that is stated and not null; empty if there is none.
  [[nodiscard]] std::string stated_name(std::string_view names) const;
  void refuse(std::string_view names, const YAML::Node& value, std::string_view expected);
  void classify_unread_keys();
  void drop_inconsistent_settings();

  Config config_ = default_config();
  std::map<std::string, std::string> origins_;  ///< our key to its foreign key; empty for a default
  std::set<std::string> read_;
  std::map<std::string, std::string> lost_;  ///< foreign key to why it was not carried over
  std::set<std::string> harmless_;           ///< the keys of `lost_` that do not change the result
  std::vector<std::string> notes_;
  std::vector<std::string> missing_;
  std::vector<std::string> incidental_;
  std::vector<std::string> switched_off_;
  bool carries_any_ = false;
  std::vector<std::string> unknown_keys_;
};

}  // namespace prefopt::foreign
