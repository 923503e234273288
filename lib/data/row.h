#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "config/config.h"

namespace prefopt {

/// One row of a file in a standard form, whatever shape it came in.
struct Row {
  enum class Form : uint8_t { text, messages, ids };

  Form form = Form::text;
  Json prompt;                      ///< a string, a list of messages or a list of ids
  std::vector<Json> answers;        ///< each in the prompt's form
  Json variables = Json::object();  ///< for the chat template
  bool lacks_prompt = false;        ///< it has no prompt column, and its answers have no common start
  std::string shape;                ///< what was recognised, for people
};

/// "a, b, c", for messages.
std::string column_names(const Json& object);

/// Whether parse_row() may look at a column of this name.
bool is_used_column(std::string_view name, const Columns& columns);

/// What a row has in the column of its privacy unit. Ids that differ only as files spell them are the same,
/// since one person split in two would be protected less.
std::string unit_of(const Json& object, const std::string& column);

struct RowOptions {
  Columns columns;
  bool needs_pair = true;  ///< without it, only the chosen answer is kept
  bool as_chat = false;
};

/// Recognises a row's shape. A string may hold a list of messages as JSON; with `text_cells`, as from CSV,
/// also one message, or ids.
Row parse_row(const Json& object, const RowOptions& options, bool text_cells);

}  // namespace prefopt
