#pragma once

#include <string>

#include "data/encode/encoder.h"

namespace prefopt {

/// A system prompt that only the teacher sees, as a change to the start of each prompt's tokens.
class TeacherPrompt {
 public:
  /// No system prompt, which changes nothing.
  TeacherPrompt() = default;
  /// Finds the change from a few prompts that are rendered with `system` and without. Refuses a template for
  /// which no one change gives them all.
  TeacherPrompt(const std::string& system, const Encoder& encoder, const Encoding& encoding);

  /// The tokens that the teacher's prompts start with.
  [[nodiscard]] const Tokens& start() const { return start_; }
  /// Whether a prompt opens as one without a system prompt or tools of its own does.
  [[nodiscard]] bool applies_to(TokenSpan prompt) const;
  [[nodiscard]] Tokens apply(TokenSpan prompt) const;

 private:
  Tokens opening_;       ///< the tokens that the student's prompts start with
  size_t replaced_ = 0;  ///< how many of them `start_` replaces
  Tokens start_;
};

}  // namespace prefopt
