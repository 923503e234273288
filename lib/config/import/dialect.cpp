#include "config/import/dialect.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "config/import/training_arguments.h"
#include "config/options/options.h"

namespace prefopt::foreign {

std::vector<std::string> split_names(std::string_view names) {
  std::vector<std::string> words;
  while (!names.empty()) {
    const std::string& word = words.emplace_back(names.substr(0, names.find(' ')));
    names.remove_prefix(std::min(word.size() + 1, names.size()));
  }
  return words;
}

std::optional<std::string> explain_key(const std::string& key) {
  // The foreign key may stand in any prefopt section or in none, and may be followed by a map's keys.
  const auto matches = [&](const std::string& name) {
    return name_of(name) == name_of(key) || name == section_of(key);
  };
  std::vector<std::string_view> owners;
  const Rule* first = nullptr;
  for (const Dialect& dialect : dialects()) {
    const auto plain = std::span<const Rule>(kPlainArguments)
                           .first(dialect.has_training_arguments ? kPlainArguments.size() : 0);
    for (const std::span<const Rule> rules : {dialect.copied, plain, dialect.converted}) {
      const auto rule = std::ranges::find_if(
          rules, [&](const Rule& each) { return std::ranges::any_of(split_names(each.theirs), matches); });
      if (rule == rules.end()) continue;
      if (first == nullptr) first = &*rule;
      if (rule->ours == first->ours) owners.push_back(dialect.name);
    }
  }
  if (first == nullptr) return std::nullopt;
  return fmt::format("what {} call{} that is {} here{}{}", fmt::join(owners, " and "),
                     owners.size() == 1 ? "s" : "", first->ours, first->difference.empty() ? "" : ", but ",
                     first->difference);
}

}  // namespace prefopt::foreign
