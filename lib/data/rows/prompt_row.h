#pragma once

#include "data/rows/row.h"

namespace prefopt {

/// A prompt that a model is to answer.
struct PromptRow {
  /// Takes the prompt from a preference row, an SFT row or a lone prompt. Ignores `options.needs`.
  static PromptRow parse(Json object, RowOptions options, bool text_cells);

  /// Lists `tools` in the prompt, unless the row has its own.
  void offer(const Json& tools);

  /// The prompt as its row gave it: a text, or a list of messages.
  [[nodiscard]] Json as_written() const;
  /// The text of the prompt's last message, or all of a plain prompt, for display.
  [[nodiscard]] std::string last_message_text() const;

  Row row;
  Json columns = Json::object();  ///< all of the row's cells, for a judge
  std::string place{};            ///< the row's file and line, for errors
  bool opens_reasoning = false;   ///< whether the rendered prompt ends in `<think>`
};

}  // namespace prefopt
