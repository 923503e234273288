#include "config/import/translation.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "base/text/unicode.h"
#include "config/import/sampling_trainers.h"
#include "config/import/training_arguments.h"
#include "config/objectives.h"
#include "config/options/config_file.h"
#include "config/options/consistency.h"
#include "config/options/options.h"

namespace prefopt::foreign {
namespace {

bool matches_any(const std::vector<std::string>& patterns, const std::string& text) {
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0; });
}

bool is_blank(const YAML::Node& value) {
  return is_unset(value, "null") || (value.IsScalar() && value.Scalar().empty());
}

/// Formats a value for a message. Secrets are hidden, since the message ends up in a config that users
/// share. Maps and lists are elided, since YAML's aliases can make them endless.
std::string shown(const std::string& key, const YAML::Node& value) {
  if (!value.IsScalar()) return value.IsMap() ? "{…}" : "[…]";
  const bool is_secret =
      matches_any(split_names("*token *api_key *apikey *access_key* *password* *secret*"), to_lower(key)) ||
      matches_any({"*://*@*"}, value.Scalar());
  return is_secret ? "hidden" : excerpt(value.Scalar());
}

/// The value that an option has in prefopt if a config with this objective leaves it out.
std::string own_default(const Option& option, const Config& config) {
  return section_of(option.key) == "online" && config.objective.algo
             ? option.write(default_config_of(*config.objective.algo))
             : option.default_value;
}

}  // namespace

Translation::Translation(const Dialect& its_dialect, const Settings& its_settings, std::string its_file,
                         std::string its_trainer)
    : dialect(its_dialect),
      settings(its_settings),
      file(std::move(its_file)),
      trainer(std::move(its_trainer)) {
  for (const Rule& rule : dialect.copied) copy(rule);
  if (dialect.has_training_arguments) {
    for (const Rule& rule : kPlainArguments) copy(rule);
    lose_checkpoint(*this);
  }
  dialect.convert(*this);
  drop_inconsistent_settings();
  classify_unread_keys();
}

bool Translation::has_variable(const YAML::Node& node) {
  return node.IsScalar() && node.Scalar().find('$') != std::string::npos;
}

std::string Translation::stated_name(std::string_view names) const {
  for (const std::string& name : split_names(names)) {
    const auto found = settings.values.find(name);
    if (found != settings.values.end() && !is_blank(found->second)) return name;
  }
  return "";
}

YAML::Node Translation::take(std::string_view names) {
  const std::string name = stated_name(names);
  for (const std::string& each : split_names(names)) {
    if (each != name && has(each)) ignore(each, name + " is stated too, and is taken instead");
    read_.insert(each);
  }
  return name.empty() ? YAML::Node() : settings.values.at(name);
}

bool Translation::flag(std::string_view names, bool fallback) {
  const YAML::Node node = take(names);
  if (node.IsScalar() && (node.Scalar() == "0" || node.Scalar() == "1")) return node.Scalar() == "1";
  return take(names, boolean(), fallback);
}

std::string Translation::word(std::string_view names, const std::string& fallback) {
  return take(names, text("a text"), fallback);
}

void Translation::refuse(std::string_view names, const YAML::Node& value, std::string_view expected) {
  lose(names,
       has_variable(value) ? "the file does not set that variable" : fmt::format("expected {}", expected));
}

void Translation::copy(const Rule& rule) {
  const YAML::Node stated = take(rule.theirs);
  if (stated.IsNull() && rule.their_default.empty()) return;
  set(rule.ours, stated.IsNull() ? YAML::Load(std::string(rule.their_default)) : stated, rule.theirs);
  if (!stated.IsNull() && !rule.difference.empty())
    note(fmt::format("{}: {}", stated_name(rule.theirs), rule.difference));
}

void Translation::set(std::string_view ours, const YAML::Node& value, std::string_view names) {
  const Option& option = find_option(std::string(ours));
  try {
    if (has_variable(value) || !option.read(config_, value)) {
      // Another interval for the logs or the checkpoints trains the same model.
      if ((ours == "output.save_steps" || ours == "output.log_steps") && !is_lost(names))
        harmless_.insert(stated_name(names));
      refuse(names, value, fmt::format("{} for {}", option.values, ours));
      return;
    }
  } catch (const InputError& error) {
    lose(names, error.what());
    return;
  }
  const std::string origin = stated_name(names);
  carries_any_ |= !origin.empty();
  origins_[option.key] = lost_.contains(origin) ? "" : origin;
  if (names.empty()) origins_[option.key] = option.key;
  if (origins_[option.key].empty() && option.write(config_) == own_default(option, config_))
    origins_.erase(option.key);
}

void Translation::lose(std::string_view names, std::string_view why) {
  for (const std::string& name : split_names(names)) read_.insert(name);
  if (const std::string name = stated_name(names); !name.empty()) lost_.emplace(name, why);
}

void Translation::ignore(std::string_view names, std::string_view why) {
  if (!is_lost(names)) harmless_.insert(stated_name(names));
  lose(names, why);
}

std::map<std::string, std::string> Translation::changes() const {
  std::map<std::string, std::string> changing = lost_;
  std::erase_if(changing, [&](const auto& entry) { return harmless_.contains(entry.first); });
  return changing;
}

void Translation::drop_inconsistent_settings() {
  while (true) {
    Config whole = config_;
    if (whole.model.path.empty()) whole.model.path = ".";
    if (whole.data.train.empty()) whole.data.train.emplace_back();
    if (is_policy_gradient(whole.objective)) whole.online.judge = {{.check = CheckKind::json}};
    if (has_teacher(whole.objective) && !whole.model.teacher) whole.model.teacher = ".";
    try {
      check_consistency(whole);
      return;
    } catch (const InputError& error) {
      const std::string message = error.what();
      const auto origin = origins_.find(message.substr(0, message.find_first_of(" :")));
      if (origin == origins_.end()) {
        note("prefopt will refuse this config: " + message);
        return;
      }
      const Option& option = find_option(origin->first);
      const bool is_default = option.write(config_) == option.default_value;
      const bool has_no_effect = message.find(" has no effect ") != std::string::npos;
      if (!is_default)
        (this->*(has_no_effect ? &Translation::ignore : &Translation::lose))(
            origin->second, message.substr(0, message.find(';')));
      option.read(config_, YAML::Load(option.default_value));
      origins_.erase(origin);
    }
  }
}

void Translation::classify_unread_keys() {
  const std::vector<std::string> patterns =
      split_names(fmt::format("{} {} {}", dialect.incidental, kIncidentalSampling,
                              dialect.has_training_arguments ? kIncidentalArguments : ""));
  for (const std::string& key : settings.keys) {
    if (read_.contains(key)) continue;
    if (matches_any(patterns, key)) {
      incidental_.push_back(excerpt(key));
      continue;
    }
    unknown_keys_.push_back(key);
    if (const YAML::Node& value = settings.values.at(key);
        is_blank(value) || boolean().read(value) == false) {
      switched_off_.push_back(excerpt(key));
    } else {
      lost_.emplace(key, "prefopt has no such setting");
    }
  }
}

std::string Translation::yaml() const {
  return to_yaml([&](const Option& option) -> std::string {
    const auto origin = origins_.find(option.key);
    if (origin == origins_.end()) return "";
    if (origin->second.empty()) return fmt::format("{} # {}'s default", option.write(config_), dialect.name);
    return option.write(config_) +
           (name_of(origin->second) == name_of(option.key) ? "" : " # " + origin->second);
  });
}

std::vector<std::string> Translation::comments() const {
  std::vector<std::string> lines;
  const auto add = [&](const char* heading, const std::vector<std::string>& items) {
    if (!items.empty()) lines.emplace_back(heading);
    for (const std::string& item : items) lines.push_back("- " + item);
  };
  add("Not read:", settings.unread);
  std::vector<std::string> missing = missing_;
  if (config_.model.path.empty()) missing.emplace_back("model.path: a Hugging Face folder or hub id");
  if (config_.data.train.empty()) missing.emplace_back("data.train: a file, a folder or a hub data set");
  add("To add, here or on the command line:", missing);
  std::vector<std::string> lost;
  for (const std::string& key : settings.keys) {
    if (lost_.contains(key))
      lost.push_back(
          fmt::format("{} ({}): {}", excerpt(key), shown(key, settings.values.at(key)), lost_.at(key)));
  }
  add("Not carried over:", lost);
  std::vector<std::string> defaults;
  for (const auto& [ours, theirs] : origins_) {
    const Option& option = find_option(ours);
    if (theirs.empty() && !option.default_value.empty() && ours != "objective.algo")
      defaults.push_back(
          fmt::format("{}: {} there, {} here", ours, option.write(config_), own_default(option, config_)));
  }
  add("Defaults that differ, and so are written out:", defaults);
  add("Meanings that differ:", notes_);
  if (!incidental_.empty())
    lines.push_back(fmt::format("Left out, since they concern only logs, speed or infrastructure: {}",
                                fmt::join(incidental_, ", ")));
  if (!switched_off_.empty())
    lines.push_back(fmt::format("Left out, since they are off or empty and prefopt lacks them: {}",
                                fmt::join(switched_off_, ", ")));
  return lines;
}

}  // namespace prefopt::foreign
