#pragma once

#include "data/rows/row.h"

namespace prefopt {

/// A prompt that a model is to answer.
struct PromptRow {
  /// Takes the prompt from a preference row, an SFT row or a lone prompt. Ignores `options.needs`.
  static PromptRow parse(Json object, RowOptions options, bool text_cells);

  /// The prompt as its row gave it: a text, or a list of messages.
  [[nodiscard]] Json as_written() const;
  /// The text of the prompt's last message, or all of a plain prompt, for display.
  [[nodiscard]] std::string last_message_text() const;

  Row row;
  Json columns = Json::object();  ///< all of the row's cells, for a judge
};

}  // namespace prefopt
