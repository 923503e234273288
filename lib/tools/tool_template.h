#pragma once

#include <string>
#include <vector>

#include "data/text/tokenizer.h"
#include "tools/tool_calls.h"

namespace prefopt {

/// A chat template's way with tools: the form of the model's calls, and the tokens of their results.
class ToolTemplate {
 public:
  /// Refuses a template that does not print tools or results, and a form of call that prefopt cannot parse.
  ToolTemplate(const Tokenizer& tokenizer, const Tokens& stop_tokens);

  [[nodiscard]] CallForm form() const { return form_; }

  /// The tokens from the end of the model's turn to the start of its next one. Each result is cut until they
  /// leave the model a quarter of `room`. Returns no tokens if they cannot fit `room` at all.
  [[nodiscard]] Tokens encode_results(const ParsedTurn& turn, std::vector<ToolResult>& results,
                                      const Json& variables, int64_t room) const;

 private:
  [[nodiscard]] Tokens encode(const ParsedTurn& turn, const std::vector<ToolResult>& results,
                              const Json& variables) const;

  const Tokenizer& tokenizer_;
  ChatTemplate chat_;
  std::vector<std::string> endings_;  ///< the spellings of the stop tokens
  CallForm form_{};
};

}  // namespace prefopt
