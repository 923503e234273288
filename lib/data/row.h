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
  bool lacks_prompt = false;        ///< no prompt column, and the answers have no common start
  std::string shape;                ///< the name of the recognised shape, for display
};

/// Whether rows of that Row::shape go through the chat template.
inline bool is_conversation(std::string_view shape) {
  return shape == "messages" || shape == "whole conversations" || shape.ends_with("as chat");
}

struct RowOptions {
  Columns columns;
  bool needs_pair = true;  ///< if false, only the chosen answer is kept
  bool as_chat = false;
};

/// Recognises a row's shape and converts it to a Row. A string cell may hold a list of messages as JSON; with
/// `text_cells`, as from CSV, it may also hold one message, or ids.
Row parse_row(const Json& object, const RowOptions& options, bool text_cells);

}  // namespace prefopt
