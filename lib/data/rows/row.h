#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/example.h"
#include "data/rows/shapes.h"

namespace prefopt {

/// One row of a file in a standard form, whatever shape it came in.
struct Row {
  enum class Form : uint8_t { text, messages, ids };

  Form form = Form::text;
  Json prompt;  ///< a string, a list of messages or a list of ids
  /// The answers, in the prompt's form and the row's order. One of ids is a list of `{ids, weights}` parts.
  std::vector<Json> answers;
  RowKind kind;
  std::vector<std::optional<double>> scores;  ///< each answer's Answer::label, if it has one
  RowFacts facts;
  std::string prefill;  ///< the start of each answer's first message, which is given and not scored
  Json variables = Json::object();  ///< the variables for the chat template
  bool lacks_prompt = false;        ///< no prompt column, and the answers have no common start

  RowFindings findings;
  bool has_scale = false;            ///< whether `scores` are a column's numbers, and not only an order
  std::set<std::string> unfinished;  ///< the sampled answers that hit the token limit, and so get no ending

  /// Whether the prompt is a conversation of one message, which is the user's.
  [[nodiscard]] bool is_one_question() const {
    return form == Form::messages && prompt.size() == 1 && prompt[0].at("role") == "user";
  }
};

/// Recognises a row's shape and converts it to a Row. A string cell may hold a list of messages as JSON; with
/// `text_cells`, as from CSV, it may hold anything else as JSON too.
Row parse_row(const Json& object, const RowOptions& options, bool text_cells);

}  // namespace prefopt
