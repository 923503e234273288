// Converts a row's cells to its prompt and its answers.

#include "data/rows/row.h"

#include <algorithm>

#include "base/text/unicode.h"
#include "data/rows/column_advice.h"
#include "data/rows/feedback.h"
#include "data/rows/messages.h"
#include "data/rows/prompt_boundary.h"
#include "data/rows/unused_columns.h"
#include "data/text/tokenizer.h"

namespace prefopt {
namespace {

template <class Work>
decltype(auto) at_column(const Cell& cell, Work&& work) {
  return at_place(fmt::format("column \"{}\"", excerpt(cell.column)), std::forward<Work>(work));
}

class RowReader : RoleReader {
 public:
  RowReader(const Json& object, const RowShape& its_shape, const RowOptions& its_options, bool text_cells)
      : RoleReader(object, its_shape, its_options, text_cells) {
    row_.kind.feedback = shape.feedback;
    row_.facts.is_list = shape.feedback == Feedback::list || shape.feedback == Feedback::rating;
    for (const std::string& name : options.columns.others()) {
      if (const auto cell = row_cells.find(name)) row_cells.use(cell->column);
    }
  }

  Row read() && {
    const std::vector<Cell> prompt = options.columns.no_prompt ? std::vector<Cell>() : take(Role::prompt);
    if (const auto named = options.columns.names.find(Role::prompt);
        prompt.empty() && named != options.columns.names.end()) {
      if (row_cells.has_column(named->second[0]))
        throw InputError("column \"{}\": {}", named->second[0], kFoundNull);
      throw InputError("no column \"{}\" (found: {}); name yours in data.columns", named->second[0],
                       column_names(row_cells.object()));
    }
    read_answers(!prompt.empty());
    if (shape.columns.contains(Role::edit)) complete_edit();
    row_.scores = read_feedback(*this, row_.answers.size());
    note_feedback();
    row_.kind.shape = shape.name;
    if (shape.style == RowShape::Style::ids) {
      row_.form = Row::Form::ids;
      row_.kind.notation = Notation::token_ids;
      row_.prompt = list_of_ids(prompt.at(0), structured(*prompt[0].value));
    } else {
      const bool is_alpaca = !prompt.empty() && !options.columns.names.contains(Role::prompt) &&
                             to_lower(trim(prompt[0].column)) == "instruction";
      if (is_alpaca && shape.name.empty()) row_.kind.shape = "Alpaca";
      read_prompt(prompt, is_alpaca || shape.style == RowShape::Style::chat);
    }

    row_.facts.weight = read_number(Role::weight, 0).value_or(1);
    row_.facts.margin = read_number(Role::margin, -kLargestFactor).value_or(0);
    note_unused_columns(*this, row_);
    row_.findings.roles.merge(roles);
    return std::move(row_);
  }

 private:
  [[nodiscard]] Json structured(const Json& value) const {
    return row_cells.are_text() ? unpacked(value) : value;
  }

  /// Reads a value as a string if it is text, and otherwise as a list of messages.
  Json content(const Json& value) {
    if (value.contains("0") ||
        (value.is_array() && value.size() > 1 && std::ranges::all_of(value, &Json::is_string)))
      throw InputError(
          "found many texts; write one object for each row, as pandas does with orient=\"records\"");
    if (value.is_number()) return number_as_text(value);
    if (!value.is_string() && !value.is_structured())
      throw InputError("found {}; expected a string in quotes or a list of messages", dump_json(value));
    const auto messages = value.is_string()
                              ? messages_in_text(value.get_ref<const std::string&>(), row_cells.are_text())
                              : std::make_optional(parse_messages(value));
    if (!messages) return value;
    const Json parsed = value.is_string() ? unpacked(value) : Json();
    const Json& stated = value.is_string() ? parsed : value;
    is_sharegpt_ |= (stated.is_array() && !stated.empty() ? stated[0] : stated).contains("from");
    return *messages;
  }

  /// The content of one cell, or the texts of several joined by newlines.
  Json content(const std::vector<Cell>& cells) {
    if (cells.size() == 1) return at_column(cells[0], [&] { return content(*cells[0].value); });
    std::string joined;
    for (const Cell& cell : cells) {
      const Json part = content(std::vector{cell});
      if (!part.is_string())
        throw InputError(
            "column \"{}\": only texts can be joined; name the earlier messages as history in data.columns",
            excerpt(cell.column));
      joined += (joined.empty() || is_blank(part) ? "" : "\n") + part.get<std::string>();
    }
    return cells.empty() ? Json() : Json(joined);
  }

  static Json list_of_ids(const Cell& cell, Json list) {
    if (!list.is_array() || !std::ranges::all_of(list, &Json::is_number_integer))
      throw InputError("column \"{}\": expected a list of token ids", cell.column);
    return list;
  }

  /// An answer of token ids, with what `inspect --json` wrote beside it. `index` picks one of a list's.
  Json answer_of_ids(const Cell& cell, const Json& ids, std::optional<size_t> index = std::nullopt) {
    const auto beside = [&](const char* ending) {
      const auto other = row_cells.find(replace_all(to_lower(cell.column), "_ids", ending));
      if (other) row_cells.use(other->column);
      const Json value = other && !is_blank(*other->value) ? structured(*other->value) : Json();
      return index && value.is_array() && *index < value.size() ? value[*index] : value;
    };
    Json parts = Json::array({{{"ids", ids}, {"weights", beside("_weights")}}});
    for (const Json& part : beside("_parts")) parts.push_back(part);
    const auto is_weight = [](const Json& each) {
      return each.is_number() && each >= 0 && each <= kLargestFactor;
    };
    for (const Json& part : parts) {
      const Json& weights = member(part, "weights");
      const size_t count = list_of_ids(cell, member(part, "ids")).size();
      if (!weights.empty() &&
          (!weights.is_array() || weights.size() != count || !std::ranges::all_of(weights, is_weight)))
        throw InputError("column \"{}\": its weights must be a number from 0 to 1e6 for each token id",
                         cell.column);
    }
    return parts;
  }

  void read_list(const Cell& cell) {
    const Json items = unpacked(*cell.value);
    if (!items.is_array() || items.size() > kMostAnswers) {
      throw InputError("column \"{}\": expected a list of at most {} answers", excerpt(cell.column),
                       kMostAnswers);
    }
    for (const Json& item : items) {
      const size_t index = row_.answers.size();
      if (shape.style == RowShape::Style::ids) {
        row_.answers.push_back(answer_of_ids(cell, item, index));
      } else if (item.is_object() && !item.contains("role") && !item.contains("from") &&
                 !item.contains("parts")) {
        throw InputError(
            "column \"{0}\": its items have the keys {1}; name the answers and their scores by paths, as in "
            "data.columns={{answers: {0}.TEXT, scores: {0}.SCORE}}",
            excerpt(cell.column), column_names(item));
      } else {
        row_.answers.push_back(at_column(cell, [&] {
          return at_place(fmt::format("answer {}", index + 1), [&] { return content(item); });
        }));
      }
    }
  }

  void read_answers(bool has_prompt) {
    for (const auto& entry : shape.columns) {
      const Role role = entry.first;
      if (role == Role::answers) {
        const std::vector<Cell> found = take(role);
        for (const Cell& cell : found) {
          if (found.size() > 1)
            row_.answers.push_back(content(std::vector{cell}));
          else
            read_list(cell);
        }
      } else if (role == Role::rejected && options.needs == Needs::best_answer && has_prompt &&
                 !is_text(role)) {
        take(role);  // The prompt is known, so SFT has no use for it.
      } else if (role == Role::chosen || role == Role::rejected || role == Role::a || role == Role::b ||
                 role == Role::edit || role == Role::completion) {
        const std::vector<Cell> found = take(role);
        row_.answers.push_back(shape.style == RowShape::Style::ids
                                   ? answer_of_ids(found[0], structured(*found[0].value))
                                   : content(found));
      }
    }
  }

  /// Puts an edited text in place of the last message of the answer that it corrects. The edit outranks any
  /// thumb or rating beside it.
  void complete_edit() {
    if (Json& edit = row_.answers[0];
        edit.is_string() && row_.answers[1].is_array() && !row_.answers[1].empty()) {
      Json turns = row_.answers[1];
      if (has_role(turns.back(), "assistant")) turns.erase(turns.size() - 1);
      turns.push_back(make_message("assistant", edit));
      edit = std::move(turns);
    }
    take(Role::label);
    take(Role::score);
    for (const auto& entry : row_cells.object().items()) {
      if (is_label_column(entry.key(), options.columns)) row_cells.use(entry.key());
    }
  }

  void note_feedback() {
    row_.has_scale = roles.contains(Role::score) || roles.contains(Role::scores);
    for (const auto& score : row_.scores) {
      if (score && row_.has_scale) row_.findings.add_score(*score);
    }
    if (numeric_thumb) row_.findings.numeric_thumbs.insert(*numeric_thumb);
    // A round's file tells which of its samples stopped by themselves.
    const auto stopped = shape.feedback == Feedback::list ? row_cells.find("sampled.stopped") : std::nullopt;
    for (size_t index = 0; stopped && stopped->value->is_array() &&
                           index < std::min(stopped->value->size(), row_.answers.size());
         ++index) {
      if ((*stopped->value)[index] == false && row_.answers[index].is_string())
        row_.unfinished.insert(row_.answers[index].get<std::string>());
    }
  }

  /// Whether a row of plain strings becomes a conversation.
  [[nodiscard]] bool becomes_chat() const {
    if (options.renderer == nullptr) return options.as_chat;
    if (row_.prompt.is_string()) {
      const auto& prompt = row_.prompt.get_ref<const std::string&>();
      const auto is_whole = [&](const Json& answer) {
        return answer.is_string() && options.renderer->is_rendered(answer.get_ref<const std::string&>()) &&
               find_text(answer.get_ref<const std::string&>(), prompt) != std::string::npos;
      };
      return !options.renderer->is_rendered(prompt) && std::ranges::none_of(row_.answers, is_whole);
    }
    const Json first = row_.answers.empty() ? Json() : row_.answers[0];
    const std::string whole = first.is_string() ? "\n\n" + first.get<std::string>() : "";
    return whole.find(kAssistantTurn, whole.find(kHumanTurn)) != std::string::npos;
  }

  [[nodiscard]] bool is_text(Role role) const {
    return row_.answers.at(0).is_string() &&
           cells_of(role, shape, row_cells, options.columns).at(0).value->is_string();
  }

  /// The earlier turns, from a list of messages or of pairs of a question and its answer.
  std::optional<Json> read_history() {
    const std::vector<Cell> found = cells_of(Role::history, shape, row_cells, options.columns);
    const Json stated = found.empty() ? Json() : unpacked(*found[0].value);
    if (found.empty() || (!stated.is_array() && !options.columns.names.contains(Role::history)))
      return std::nullopt;
    const auto cell = take_one(Role::history);
    Json messages = Json::array();
    if (!cell) return messages;
    if (!stated.is_array())
      throw InputError(
          "column \"{}\": expected a list of messages, or of [question, answer] pairs; a text can join the "
          "prompt as in data.columns={{prompt: [{}, prompt]}}",
          excerpt(cell->column), excerpt(cell->column));
    for (const Json& item : stated) {
      const bool is_pair = item.is_array() && item.size() == 2 && !item[0].is_object();
      for (const Json& message :
           is_pair ? Json::array({make_message("user", item[0]), make_message("assistant", item[1])})
                   : Json::array({item}))
        messages.push_back(message);
    }
    return at_column(*cell, [&] { return parse_messages(messages); });
  }

  std::optional<std::string> read_system() {
    std::vector<Cell> found = take(Role::system);
    // A file may have a second name for it, and leave one of the two empty.
    if (const auto other = row_cells.find("system_prompt"); other && found.size() == 1 &&
                                                            is_blank(*found[0].value) &&
                                                            !options.columns.names.contains(Role::system)) {
      row_cells.use(other->column);
      found = {*other};
    }
    if (found.empty())
      return row_cells.has_column("system") && !row_cells.find("system") ? std::optional("") : std::nullopt;
    const Json text = content(found);
    if (!text.is_string() && text.size() != 1)
      throw InputError("column \"{}\": expected a string", excerpt(found[0].column));
    return text.is_string() ? text.get<std::string>() : content_of(text[0]);
  }

  void read_variables() {
    const auto parsed = [&](const Cell& cell, Json::value_t type) {
      Json value =
          cell.value->is_string()
              ? at_column(cell, [&] { return parse_json(cell.value->get_ref<const std::string&>()); })
              : without_nulls(*cell.value);
      if (!value.is_null() && value.type() != type)
        throw InputError("column \"{}\": expected a JSON {}", excerpt(cell.column), Json(type).type_name());
      return value.is_null() ? Json(type) : value;
    };
    if (const auto cell = row_cells.find("chat_template_kwargs")) {
      row_cells.use(cell->column);
      if (!is_blank(*cell->value)) row_.variables = parsed(*cell, Json::value_t::object);
    }
    Json arguments = row_.variables;
    arguments.erase("tools");
    row_.findings.template_arguments = {arguments.empty() ? "{}" : LargeJson(arguments).dump()};
    if (const auto cell = take_one(Role::tools)) {
      const bool wraps = is_sharegpt_ || cell->column == "functions";
      const Json stated = parsed(*cell, Json::value_t::array);
      Json tools = at_column(*cell, [&] { return parse_tools(stated, wraps); });
      if (!tools.empty()) row_.variables["tools"] = std::move(tools);
    }
  }

  /// Refuses a row with an unused prompt-like column, lest the answers' common start become the prompt.
  void refuse_unused_prompt() const {
    const std::vector<std::string> candidates = find_prompt_columns(row_cells);
    const auto is_held = [&](const std::string& column) {
      const auto cell = row_cells.find(column);
      return !cell || holds(row_, *cell->value);
    };
    if (std::ranges::all_of(candidates, is_held)) return;
    throw InputError("no column \"prompt\" (found: {}); name it as in {}{}", column_names(row_cells.object()),
                     columns_setting(options.columns, {{Role::prompt, candidates}}),
                     row_.kind.feedback == Feedback::pair && shape.name.empty()
                         ? ", or set data.columns=[chosen, rejected] if the answers hold it"
                         : "");
  }

  /// Refuses a system prompt or a history beside whole texts.
  [[noreturn]] void refuse_context_without_prompt() const {
    for (const char* column : {"prompt", "instruction", "question"}) {
      if (row_cells.has_column(column)) throw InputError("column \"{}\": {}", column, kFoundNull);
    }
    throw InputError(
        "a system column needs messages or a prompt column; name one in data.columns, or set data.as_chat");
  }

  void refuse_empty_prompt(const std::vector<Cell>& cells) const {
    if (!row_.prompt.is_string() || !is_blank(row_.prompt) || options.needs == Needs::prompt_only) return;
    throw InputError("column \"{}\": the prompt is empty; fill it in{}", excerpt(cells[0].column),
                     row_cells.are_text() ? ", since a sheet saves merged cells as empty ones"
                                          : ", or set data.as_chat=false if the answers need none");
  }

  void read_prompt(const std::vector<Cell>& cells, bool is_chat) {
    row_.prompt = content(cells);
    for (const Cell& cell : cells) {
      if (row_.prompt.is_string()) row_.findings.prompt_columns.push_back(cell.column);
    }

    const std::optional<std::string> system = read_system();
    const std::optional<Json> history = read_history();
    const bool is_text = std::ranges::all_of(row_.answers, &Json::is_string);
    if (cells.empty() && row_.answers.empty())
      throw InputError("no column \"prompt\" with a text (found: {}); fill it, or name yours in data.columns",
                       column_names(row_cells.object()));
    if (cells.empty() && !is_text && !std::ranges::all_of(row_.answers, &Json::is_array))
      throw InputError("one answer is text and the other is messages; write both the same way");
    const bool has_context = system || history;
    const bool as_chat = becomes_chat();
    if (row_cells.are_text() || as_chat) refuse_empty_prompt(cells);
    if (!is_text || row_.prompt.is_array() || (!cells.empty() && (is_chat || (has_context && !as_chat)))) {
      normalize_conversation(row_, options.needs);
    } else if ((!system.value_or("").empty() || !history.value_or(Json()).empty()) && !as_chat) {
      refuse_context_without_prompt();
    } else {
      if (cells.empty() && !options.columns.no_prompt) refuse_unused_prompt();
      normalize_text_row(row_, options.needs, as_chat);
    }
    if (row_.form == Row::Form::messages) {
      prepend_context(row_, system.value_or(""), history.value_or(Json::array()));
      read_variables();
    }
    release_unused_prompt(cells);
  }

  /// Marks a prompt column as unused if whole texts or conversations supplied a different prompt.
  void release_unused_prompt(const std::vector<Cell>& cells) {
    if (row_.kind.as_chat || row_.kind.is(Notation::text) || row_.kind.is(Notation::messages)) return;
    for (const Cell& cell : cells) {
      if (!holds(row_, *cell.value)) row_cells.release(cell.column);
    }
  }

  bool is_sharegpt_ = false;
  Row row_;
};

/// Parses a row that `inspect --write` saved. The user's names and labels were applied when it was written.
Row parse_saved_row(Json object, const RowOptions& stated) {
  RowOptions options{.needs = stated.needs, .refuses_media = stated.refuses_media};
  options.columns.names = {{Role::weight, {"weight"}}, {Role::margin, {"margin"}}};
  object.erase(kSavedRowNumber);
  object.erase(kSavedColumns);
  object.erase(kSavedObjective);
  object.erase(kSavedUnit);
  Row row = parse_row(object, options, false);
  for (const auto& entry : stated.columns.names) row.findings.roles.insert(entry.first);
  if (!stated.winner.empty()) row.findings.roles.insert(Role::winner);
  return row;
}

}  // namespace

Row parse_row(const Json& object, const RowOptions& options, bool text_cells) {
  if (object.is_array() && !object.empty() && (object[0].contains("role") || object[0].contains("from")))
    return parse_row({{"messages", object}}, options, text_cells);
  if (!object.is_object())
    throw InputError("found a JSON {}; expected a JSON object for each row", object.type_name());
  if (object.contains(kSavedRowNumber)) return parse_saved_row(object, options);
  // An ignored column must not give the row its shape either.
  for (const auto& [column, value] : object.items()) {
    if (std::ranges::none_of(options.ignored,
                             [&](const std::string& name) { return plain_name(name) == plain_name(column); }))
      continue;
    Json rest = object;
    rest.erase(column);
    Row row = parse_row(rest, options, text_cells);
    row.findings.ignore(excerpt(column), Hint::none);
    return row;
  }
  const RowShape& shape = find_shape(RowCells(object, text_cells), options);
  if (shape.rewrite == nullptr) return RowReader(object, shape, options, text_cells).read();
  Json rewritten = object;
  shape.rewrite(rewritten);
  return RowReader(rewritten, shape, options, text_cells).read();
}

}  // namespace prefopt
