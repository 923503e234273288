#pragma once

#include <set>

#include "config/config_file.h"
#include "config/foreign/dialect.h"
#include "config/foreign/settings.h"
#include "config/value_types.h"

namespace prefopt::foreign {

/// One reading of some settings in one dialect. It accounts for every key: each is carried over, is listed
/// with the reason why not, or does not bear on the result.
class Translation {
 public:
  /// `trainer` is TRL's, or empty; `file` may hint at it.
  Translation(const Dialect& its_dialect, const Settings& its_settings, std::string its_file,
              std::string its_trainer);

  // For the dialects. `names` are a key's spellings, as in a Rule.

  [[nodiscard]] bool has(std::string_view names) const { return !spelling(names).empty(); }
  /// Marks the key as read. Null if it is absent.
  YAML::Node take(std::string_view names);
  /// The same for a value of one type. One of another is listed as not carried over.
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
  /// `names` are those that the value comes from. If none of them is stated, it is their default; with no
  /// names, the trainer itself implies it.
  void set(std::string_view ours, const YAML::Node& value, std::string_view names);
  template <class T>
  void set(std::string_view ours, const T& value, std::string_view names) {
    set(ours, YAML::Node(fmt::to_string(value)), names);
  }
  /// Where the key is stated, lists it as not carried over.
  void lose(std::string_view names, std::string_view why);
  [[nodiscard]] bool is_lost(std::string_view names) const { return lost_.contains(spelling(names)); }
  /// Of something that the user must add.
  void require(std::string text) { missing_.push_back(std::move(text)); }
  /// Of a difference in meaning.
  void note(std::string text) { notes_.push_back(std::move(text)); }

  /// Of the stated keys, those that this dialect does not know.
  [[nodiscard]] const std::vector<std::string>& unknown_keys() const { return unknown_keys_; }
  [[nodiscard]] bool carries_any() const { return carries_any_; }
  [[nodiscard]] const Config& config() const { return config_; }
  /// The keys that are set, each with where it comes from.
  [[nodiscard]] std::string yaml() const;
  /// Lines for people.
  [[nodiscard]] std::vector<std::string> remarks() const;

  const Dialect dialect;
  const Settings& settings;
  const std::string file;
  const std::string trainer;

 private:
  static bool has_variable(const YAML::Node& node);
  /// The first that is stated and not null, or nothing.
  [[nodiscard]] std::string spelling(std::string_view names) const;
  void refuse(std::string_view names, const YAML::Node& value, std::string_view expected);
  void account_for_the_rest();
  void drop_idle_settings();

  Config config_ = default_config();
  std::map<std::string, std::string> origins_;  ///< by our key: theirs, or nothing for their default
  std::set<std::string> read_;
  std::map<std::string, std::string> lost_;  ///< by their key: why
  std::vector<std::string> notes_;
  std::vector<std::string> missing_;
  std::vector<std::string> incidental_;
  std::vector<std::string> switched_off_;
  bool carries_any_ = false;
  std::vector<std::string> unknown_keys_;
};

}  // namespace prefopt::foreign
