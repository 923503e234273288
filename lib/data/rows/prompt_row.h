#pragma once

#include "data/rows/row.h"

namespace prefopt {

/// A prompt that a model is to answer.
struct PromptRow {
  /// Takes the prompt from a row of preference data, of SFT data, or with a prompt alone. `options.needs` is
  /// not used.
  static PromptRow parse(Json object, RowOptions options, bool text_cells);

  /// The prompt as its row gave it: a text, or a list of messages.
  [[nodiscard]] Json as_written() const;
  /// The text of its last message, or all of a plain prompt, for display.
  [[nodiscard]] std::string last_words() const;

  Row row;
  Json columns = Json::object();  ///< all of the row's cells, for a judge
};

}  // namespace prefopt
