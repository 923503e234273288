#include "data/encode/special_tokens.h"

#include <algorithm>

#include "base/crypto/hash.h"
#include "base/json/json_builder.h"

namespace prefopt {
namespace {

/// Whether any text in `value` spells one of `tokens`, ignoring a trailing `last`.
bool spells_any(const Json& value, const AddedTokens& tokens, std::string_view last = {}) {
  if (value.is_string()) {
    std::string_view text = value.get_ref<const std::string&>();
    if (text.ends_with(last)) text.remove_suffix(last.size());
    return tokens.occur_in(text);
  }
  if (!value.is_structured()) return false;
  for (auto item = value.begin(); item != value.end(); ++item) {
    if ((value.is_object() && tokens.occur_in(item.key())) || spells_any(*item, tokens, last)) return true;
  }
  return false;
}

void escape_within(Json& value, const AddedTokens& tokens, std::string_view escape) {
  if (value.is_string()) value = tokens.escaped(value.get_ref<const std::string&>(), escape);
  if (!value.is_structured()) return;
  for (Json& item : value) escape_within(item, tokens, escape);
  if (!value.is_object()) return;
  JsonMembers members;
  for (const auto& [key, item] : value.items())
    members.emplace_back(tokens.escaped(key, escape), std::move(item));
  value = make_object(std::move(members));
}

}  // namespace

bool spells_special_token(const Row& row, const Tokenizer& tokenizer) {
  const auto eos = tokenizer.eos();
  const std::string ending = eos ? tokenizer.decode({&*eos, 1}) : "";
  const AddedTokens& tokens = tokenizer.special_tokens();
  return spells_any(row.prompt, tokens) || spells_any(row.variables, tokens) ||
         std::ranges::any_of(row.answers,
                             [&](const Json& answer) { return spells_any(answer, tokens, ending); });
}

std::string escape_for(const Row& row) {
  // Digits pass through a template's filters and any normaliser, and no row can hold its own digest. Only the
  // first digit is a 9, so digits in the preceding text cannot make a match start early.
  const std::string whole = dump_json({row.prompt, row.answers, row.variables});
  return fmt::format("9{:022o}", fingerprint(std::as_bytes(std::span(whole))));
}

Row with_escapes(Row row, const Tokenizer& tokenizer, std::string_view escape) {
  const AddedTokens& tokens = tokenizer.special_tokens();
  escape_within(row.prompt, tokens, escape);
  escape_within(row.variables, tokens, escape);
  for (Json& answer : row.answers) escape_within(answer, tokens, escape);
  for (const std::string& answer : std::exchange(row.unfinished, {}))
    row.unfinished.insert(tokens.escaped(answer, escape));
  row.prefill = tokens.escaped(row.prefill, escape);
  return row;
}

}  // namespace prefopt
