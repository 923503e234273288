#include "data/rows/columns.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "base/text/spelling.h"
#include "base/text/unicode.h"
#include "data/text/tokenizers/normalizer.h"

namespace prefopt {
namespace {

std::optional<size_t> as_index(std::string_view step) {
  size_t index = 0;
  const char* const end = std::to_address(step.end());
  const auto [stop, fault] = std::from_chars(std::to_address(step.begin()), end, index);
  return stop == end && fault == std::errc() ? std::optional(index) : std::nullopt;
}

/// The value at `path` within `packed`, or null. Sets `spelling` to the path as the row spells it.
Json follow(const Json& packed, std::string_view path, std::string& spelling) {
  const Json parsed = packed.is_string() ? unpacked(packed) : Json();
  const Json& value = packed.is_string() ? parsed : packed;
  const std::string_view step = path.substr(0, path.find('.'));
  const auto go_on = [&](const Json& inner, const std::string& key) {
    std::string rest;
    Json found = step == path ? inner : follow(inner, path.substr(step.size() + 1), rest);
    if (!found.is_null()) spelling = step == path ? key : key + "." + rest;
    return found;
  };
  if (value.is_object()) {
    if (const auto exact = value.find(step); exact != value.end()) return go_on(*exact, exact.key());
    for (const auto& [key, inner] : value.items()) {
      if (plain_name(key) == plain_name(step)) return go_on(inner, key);
    }
  }
  if (!value.is_array()) return nullptr;
  if (const auto index = as_index(step))
    return *index < value.size() ? go_on(value[*index], std::to_string(*index)) : Json();
  Json items = Json::array();
  for (const Json& item : value)
    items.push_back(item.is_structured() ? follow(item, path, spelling) : Json());
  return std::ranges::all_of(items, &Json::is_null) ? Json() : items;
}

/// The words of a column's own name, in lower case: "userRating" has "user" and "rating".
std::set<std::string> words_in(std::string_view path) {
  std::set<std::string> words;
  std::string word;
  char before = ' ';
  for (const char c : excerpt(path.substr(path.rfind('.') + 1)) + " ") {
    const bool is_capital = c >= 'A' && c <= 'Z';
    const bool is_letter = is_capital || (c >= 'a' && c <= 'z');
    if (!word.empty() && (!is_letter || (is_capital && before >= 'a')))
      words.insert(to_lower(std::exchange(word, {})));
    if (is_letter) word += c;
    before = c;
  }
  return words;
}

bool has_any(const std::set<std::string>& words, std::initializer_list<const char*> known) {
  return std::ranges::any_of(known, [&](const char* word) { return words.contains(word); });
}

}  // namespace

WantedColumns::WantedColumns(const DataConfig& data, const Source& source)
    : Columns(source.columns.value_or(data.columns)),
      where(source.where.value_or(Filter())),
      split_by(data.split_by.value_or("")) {
  for (const Condition& condition : data.where) {
    if (std::ranges::count(where, condition.column, &Condition::column) == 0) where.push_back(condition);
  }
}

std::vector<std::string> WantedColumns::others() const {
  std::vector<std::string> all{unit, split_by};
  for (const Condition& condition : where) all.push_back(condition.column);
  std::erase(all, "");
  return all;
}

std::string plain_name(std::string_view name) {
  std::string plain = to_lower(trim(name));
  std::ranges::replace_if(plain, [](char c) { return c == ' ' || c == '-'; }, '_');
  return plain;
}

RowCells::RowCells(const Json& object, bool are_text) : object_(object), are_text_(are_text) {
  for (auto column = object.begin(); column != object.end(); ++column)
    columns_.emplace(plain_name(column.key()), column);
}

bool RowCells::has_column(std::string_view name) const { return columns_.contains(plain_name(name)); }

std::optional<Cell> RowCells::find(std::string_view path) const {
  // A column's own name may have a dot in it, so the longest name that the row has is taken.
  for (size_t end = path.size(); end != std::string_view::npos && end > 0; end = path.rfind('.', end - 1)) {
    const std::string_view name = path.substr(0, end);
    const auto [first, last] = columns_.equal_range(plain_name(name));
    if (first == last) continue;
    const auto exact =
        std::find_if(first, last, [&](const auto& entry) { return entry.second.key() == name; });
    if (exact == last && std::next(first) != last) {
      throw InputError("both \"{}\" and \"{}\" could be the column \"{}\"; name one in data.columns",
                       first->second.key(), std::next(first)->second.key(), name);
    }
    const Json::const_iterator& column = (exact == last ? first : exact)->second;
    if (end == path.size())
      return column->is_null() ? std::nullopt : std::optional(Cell{column.key(), &*column});
    std::string spelling;
    const auto inner = std::make_shared<const Json>(follow(*column, path.substr(end + 1), spelling));
    return inner->is_null() ? std::nullopt
                            : std::optional(Cell{column.key() + "." + spelling, inner.get(), inner});
  }
  return std::nullopt;
}

void RowCells::for_each_unused(const std::function<void(const std::string&, const Json&)>& visit) const {
  for (const auto& [column, value] : object_.items()) visit_unused(column, value, visit);
}

void RowCells::visit_unused(const std::string& path, const Json& value,
                            const std::function<void(const std::string&, const Json&)>& visit) const {
  if (value.is_null() || used_.contains(path)) return;
  const std::string start = path + ".";
  const auto within = used_.lower_bound(start);
  const bool is_partly_used = within != used_.end() && within->starts_with(start);
  const Json inner = is_partly_used ? unpacked(value) : Json();
  if (!inner.is_structured()) {
    visit(path, value);
    return;
  }
  const bool keeps_path =
      inner.is_array() &&
      !as_index(within->substr(start.size(), within->find('.', start.size()) - start.size()));
  for (const auto& [key, item] : inner.items()) visit_unused(keeps_path ? path : start + key, item, visit);
}

Json unpacked(const Json& value) {
  const std::string_view text = value.is_string() ? trim(value.get_ref<const std::string&>()) : "";
  try {
    return text.starts_with('[') || text.starts_with('{') ? parse_json(text) : value;
  } catch (const InputError&) {
    return value;
  }
}

bool is_blank(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

bool is_media_column(std::string_view name) {
  constexpr std::array<std::string_view, 9> kNames{"image",  "images", "image_path", "image_url",   "video",
                                                   "videos", "audio",  "audios",     "pixel_values"};
  return std::ranges::count(kNames, to_lower(trim(name))) > 0;
}

Hint hint_of(std::string_view path) {
  const std::set<std::string> words = words_in(path);
  if (has_any(words, {"winner", "better", "safer", "preferred", "preference", "vote", "votes", "thumb",
                      "thumbs", "verdict"}))
    return Hint::label;
  // These words describe another column, as in "prompt_id" and "score_chosen".
  if (has_any(words, {"id", "ids", "chosen", "rejected", "model", "len", "length", "tokens", "source", "name",
                      "type", "count", "ratio", "time", "parallel"}))
    return Hint::none;
  if (has_any(words, {"label",   "labels", "score",   "scores",   "rating",   "ratings", "rank",  "ranks",
                      "ranking", "reward", "rewards", "feedback", "choice",   "stars",   "liked", "kto",
                      "grade",   "grades", "correct", "accepted", "approved", "helpful"}))
    return Hint::label;
  // These words tell how the answers or the labels were made, as in "generation_prompt".
  if (has_any(words, {"generation", "labelling", "labeling", "judge"})) return Hint::none;
  if (has_any(words, {"calls", "call", "reasoning", "thinking"})) return Hint::answer;
  if (has_any(words, {"weight", "weights", "margin", "mask", "train", "trainable"})) return Hint::weight;
  const bool is_typo = words.size() == 1 && edit_distance(*words.begin(), "prompt") == 1;
  return is_typo || has_any(words, {"prompt", "instruction", "input", "query", "question", "context",
                                    "history", "system", "messages", "conversation", "conversations",
                                    "passage", "document", "documents", "image", "images", "tools"})
             ? Hint::prompt
             : Hint::none;
}

bool names_rating(std::string_view path) {
  return has_any(words_in(path),
                 {"score", "scores", "rating", "ratings", "reward", "rewards", "stars", "grade", "grades"});
}

bool names_reaction(std::string_view path) {
  return has_any(words_in(path),
                 {"upvotes", "downvotes", "likes", "dislikes", "csat", "satisfaction", "flagged"});
}

bool names_person(std::string_view path) {
  std::set<std::string> words = words_in(path);
  for (const char* kind : {"id", "uuid", "name", "hash", "key", "number"}) words.erase(kind);
  constexpr auto kPeople = std::to_array<std::string_view>(
      {"user", "userid", "username", "uid", "email", "customer", "patient", "author", "account", "member",
       "person", "client", "student", "employee", "annotator", "rater"});
  return words.size() == 1 && std::ranges::count(kPeople, *words.begin()) > 0;
}

std::string column_names(const Json& object) {
  constexpr size_t kMostShown = 20;
  std::vector<std::string> found;
  for (const auto& entry : object.items()) {
    if (found.size() < kMostShown) found.push_back(excerpt(entry.key()));
  }
  return found.empty() ? "none" : fmt::to_string(fmt::join(found, ", "));
}

std::string canonical_value(const Json& value) {
  static const Normalizer compatible(LargeJson{{"type", "NFKC"}});
  std::string id = to_lower(trim(compatible(value.is_string() ? value.get<std::string>() : value.dump())));
  // pandas writes whole numbers as 17.0 once their column has had a missing value.
  const size_t point = id.find_first_not_of("-0123456789");
  if (point != std::string::npos && point > 0 && id[point] == '.' &&
      id.find_first_not_of('0', point + 1) == std::string::npos)
    id.resize(point);
  return id;
}

bool is_missing_value(std::string_view value) {
  constexpr std::array<std::string_view, 8> kGaps{"",    "null", "none", "nan",
                                                  "n/a", "#n/a", "inf",  "infinity"};
  return std::ranges::count(kGaps, value) > 0 || (value.starts_with('#') && value.ends_with('!'));
}

std::optional<std::string> id_in(const RowCells& cells, const std::string& column) {
  const auto cell = cells.find(column);
  if (!cell || cell->value->is_structured() || cell->value->is_binary()) return std::nullopt;
  std::string id = canonical_value(*cell->value);
  if (is_missing_value(id)) return std::nullopt;
  return id;
}

std::string unit_of(const Json& object, const std::string& column) {
  const RowCells cells(own_columns(object), false);
  if (auto id = id_in(cells, column)) return std::move(*id);
  if (!cells.find(column) && !cells.has_column(column))
    throw InputError("no column \"{}\"; name the one with the users' ids in privacy.unit_column", column);
  // This row's owner is unknown, and may have other rows.
  throw InputError("column \"{}\", which is privacy.unit_column, must hold an id: a text or a number",
                   column);
}

}  // namespace prefopt
