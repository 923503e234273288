#include "data/rows/column_advice.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text/unicode.h"
#include "config/options/data_types.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

using Names = std::map<Role, std::vector<std::string>>;

/// The dotted paths of a row's columns and nested members. A very wide row gives only its first ones.
std::vector<std::string> paths_in(const Json& object, int depth = 2) {
  constexpr size_t kMostPaths = 200;
  std::vector<std::string> paths;
  for (const auto& [column, value] : object.items()) {
    if (paths.size() >= kMostPaths) break;
    // Argilla lists the responses to each question, each with its value.
    const bool has_responses =
        value.is_array() && !value.empty() && value[0].contains("value") && !value[0].contains("from");
    if (!value.is_null() && !value.is_object()) paths.push_back(has_responses ? column + ".0.value" : column);
    if (!value.is_object() || depth == 0) continue;
    for (const std::string& inner : paths_in(value, depth - 1)) paths.push_back(column + "." + inner);
  }
  return paths;
}

bool suggests_answer(std::string_view path) {
  const std::string name = to_lower(path);
  const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
  return hint_of(path) == Hint::none && !name.ends_with("id") && !has("is_") &&
         std::ranges::any_of(std::array{"response", "answer", "output", "completion", "reply", "summary",
                                        "candidate", "text"},
                             has);
}

/// Two columns whose names differ only in a last "a" and "b", or in two successive digits.
std::vector<std::string> find_answer_pair(const std::vector<std::string>& paths) {
  for (const std::string& first : paths) {
    if (first.empty() || std::string_view("aA01").find(first.back()) == std::string_view::npos) continue;
    std::string second = first;
    ++second.back();
    if ((first.size() == 1 || suggests_answer(first)) && std::ranges::count(paths, second) > 0)
      return {first, second};
  }
  return {};
}

std::string advise_on_missing(const RowCells& cells, const std::string& name) {
  for (const auto& [key, value] : cells.object().items()) {
    if (value.is_array() && !value.empty() && value[0].contains(name))
      return fmt::format("the rows are inside \"{}\"; make that list the whole file", excerpt(key));
  }
  if (cells.has_column(name)) return fmt::format("column \"{}\": {}", excerpt(name), kFoundNull);
  return "";
}

std::string lacks(const RowCells& cells, const std::string& name) {
  return fmt::format("no column \"{}\" (found: {})", excerpt(name), column_names(cells.object()));
}

/// Explains what is wrong with a column that the user has named. Empty if nothing is.
std::string advise_on_named(const RowCells& cells, const Names& named) {
  // In a log that mixes shapes, the row's own answer says which of the named columns it should have.
  if (const auto answer = named.find(Role::completion);
      answer != named.end() && named.contains(Role::winner)) {
    if (cells.find(answer->second[0]))
      return "this row has one answer and no feedback on it; fill that in, or remove the row";
  }
  for (const auto& [role, names] : named) {
    const bool is_optional = role == Role::system || role == Role::history || role == Role::tools ||
                             role == Role::weight || role == Role::margin;
    const auto cell = cells.find(names[0]);
    if (is_optional || role == Role::prompt || (cell && !is_blank(*cell->value))) continue;
    const bool judges = role == Role::winner || role == Role::label || role == Role::score;
    if (judges && cells.has_column(names[0]))
      return fmt::format("column \"{}\" is empty, so the row has no feedback; fill it in, or remove the row",
                         excerpt(names[0]));
    if (cell) continue;
    const std::string cause = advise_on_missing(cells, names[0]);
    return cause.empty() ? lacks(cells, names[0]) + "; name yours in data.columns" : cause;
  }
  return "";
}

/// Explains what is wrong with a row whose columns have standard names. Empty if the cause is unclear.
std::string advise_on_known(const RowCells& cells) {
  for (const char* column : {"completion", "response", "output"}) {
    if (cells.has_column(column) && !cells.find(column)) return advise_on_missing(cells, column);
  }

  for (const auto& [column, value] : cells.object().items()) {
    if (value.is_string() && value.get_ref<const std::string&>().starts_with("['") &&
        is_answer_column(column, {}))
      return fmt::format(
          "column \"{}\": this is a list as Python prints it; write it with json.dumps, or use JSONL or "
          "Parquet",
          excerpt(column));
  }
  if (cells.has_column("completions") && cells.has_column("labels"))
    return "these are the steps of one answer with a label each, which prefopt has no objective for; join "
           "the steps into a completion with one label";

  return "";
}

/// The advice for a row that has one answer. `label` is a column that may judge it.
std::string advise_on_one_answer(const RowCells& cells, const RowOptions& options, Names names,
                                 const std::string& label) {
  const auto cell = label.empty() ? std::nullopt : cells.find(label);
  const bool needs_feedback = options.needs == Needs::ranking || options.needs == Needs::thumbs;
  // SFT must know of any feedback, or it would train on the bad answers too.
  const bool judges =
      cell && options.needs == Needs::best_answer && (as_number(*cell->value) || as_thumb(*cell->value));
  if (!needs_feedback && !judges) return "set " + columns_setting(options.columns, names);
  if (!cell || is_blank(*cell->value)) {
    return "this row has one answer and no feedback on it; name any label or score in data.columns, or set "
           "objective.algo=sft to train on the answer itself";
  }
  if (to_lower(label).find("rank") != std::string::npos) {
    names[Role::ranks] = {label};
    return fmt::format("if a lower \"{}\" is better, set {}", excerpt(label),
                       columns_setting(options.columns, names));
  }
  Names as_score = names;
  names[Role::label] = as_score[Role::score] = {label};
  const std::string thumbs = fmt::format("{}{}", columns_setting(options.columns, names),
                                         options.needs == Needs::ranking ? " and objective.algo=kto" : "");
  return as_number(*cell->value) || cell->value->is_binary()
             ? fmt::format("if \"{}\" is a score, set {}; if it is a thumb of 1 or 0, set {}", excerpt(label),
                           columns_setting(options.columns, as_score), thumbs)
             : fmt::format("if \"{}\" is a thumb, set {}", excerpt(label), thumbs);
}

}  // namespace

bool may_be_prompt_text(std::string_view path) {
  const std::string name = to_lower(path);
  return std::ranges::none_of(std::array{"system", "image", "tools", "messages", "conversation"},
                              [&](const char* word) { return name.find(word) != std::string::npos; });
}

std::vector<std::string> find_prompt_columns(const RowCells& cells) {
  std::vector<std::string> found;
  const std::function<void(const std::string&, const Json&)> visit = [&](const std::string& path,
                                                                         const Json& value) {
    if (value.is_string() && hint_of(path) == Hint::prompt && may_be_prompt_text(path)) found.push_back(path);
    if (!value.is_object()) return;
    for (const auto& [key, inner] : value.items()) visit(path + "." + key, inner);
  };
  cells.for_each_unused(visit);
  return found;
}

std::string columns_setting(const Columns& columns, const Names& added, const ColumnSettings& spelling) {
  Names all = columns.names;
  all.insert(added.begin(), added.end());
  std::vector<std::string> entries;
  for (auto& [role, names] : all) {
    for (std::string& name : names) {
      const auto is_plain = [](char c) {
        return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c == '-';
      };
      if (!std::ranges::all_of(name, is_plain)) name = dump_json(excerpt(name));
    }
    entries.push_back(fmt::format(fmt::runtime(names.size() > 1 ? "{}: [{}]" : "{}: {}"), name_of(role),
                                  fmt::join(names, ", ")));
  }
  return fmt::format("{}{{{}}}", spelling.name, fmt::join(entries, ", "));
}

std::string advise_on_columns(const RowCells& cells, const RowOptions& options) {
  const Names& named = options.columns.names;
  if (std::string cause = advise_on_named(cells, named); !cause.empty()) return cause;
  const std::string missing = cells.find("chosen") || named.contains(Role::chosen) ? "rejected" : "chosen";
  if (std::string cause = advise_on_missing(cells, missing); !cause.empty()) return cause;
  if (std::string cause = advise_on_known(cells); !cause.empty()) return cause;

  const std::vector<std::string> paths = paths_in(cells.object());
  const auto first_that = [&](const auto& test) {
    const auto found = std::ranges::find_if(paths, test);
    return found == paths.end() ? std::string() : *found;
  };
  const std::string label = first_that(
      [](const std::string& path) { return hint_of(path.substr(0, path.find(".0.value"))) == Hint::label; });
  Names names;
  const RowShape any{"", Feedback::none, RowShape::Style::any, {}};
  if (const auto prompts = find_prompt_columns(cells);
      !prompts.empty() && cells_of(Role::prompt, any, cells, options.columns).empty())
    names[Role::prompt] = prompts;

  const std::vector<std::string> candidates = named.contains(Role::a) && named.contains(Role::b)
                                                  ? std::vector{named.at(Role::a)[0], named.at(Role::b)[0]}
                                                  : find_answer_pair(paths);
  if (!candidates.empty()) {
    if (const auto winner = cells.find("winner");
        cells.has_column("winner") && (!winner || is_blank(*winner->value)))
      return "column \"winner\" is empty, so the row has no feedback; fill it in, or remove the row";
    names.insert({{Role::a, {candidates[0]}},
                  {Role::b, {candidates[1]}},
                  {Role::winner, {label.empty() ? "NAME" : label}}});
    return fmt::format("{}; for two answers and a column that picks the better, set {}",
                       lacks(cells, missing), columns_setting(options.columns, names));
  }
  const auto holds_answer = [&](const std::string& path) {
    return suggests_answer(path) || is_answer_column(path, options.columns);
  };
  const auto asks = [&](const std::string& path) {
    return hint_of(path) == Hint::prompt || is_prompt_column(path, options.columns);
  };
  const auto is_text = [&](const std::string& path) {
    return !asks(path) && cells.find(path).value_or(Cell{"", &cells.object()}).value->is_string();
  };
  if (std::ranges::any_of(paths, asks) && std::ranges::none_of(paths, holds_answer) &&
      std::ranges::count_if(paths, is_text) < 2)
    return fmt::format("{}; {}, and otherwise name the answers in data.columns", lacks(cells, missing),
                       kOnlyPrompts);
  if (std::ranges::count_if(paths, holds_answer) == 1 && !cells.has_column("rejected")) {
    const std::string answer = first_that(holds_answer);
    if (missing == "chosen") names[Role::completion] = {answer};
    if (!cells.find(answer).value_or(Cell{"", &cells.object()}).value->is_array() || answer == "messages" ||
        answer == "conversations")
      return fmt::format("{}; {}", lacks(cells, missing), advise_on_one_answer(cells, options, names, label));
  }
  return lacks(cells, missing) +
         "; name yours in data.columns: as chosen and rejected if one column always has the better answer, "
         "and otherwise as a, b and winner, or as answers and scores";
}

}  // namespace prefopt
