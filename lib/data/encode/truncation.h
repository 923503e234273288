#pragma once

#include <optional>

#include "data/encode/encoder.h"
#include "data/example.h"

namespace prefopt {

struct Cuts {
  bool prompt = false;
  bool answer = false;
};

/// Cuts the prompt's start, keeping a `bos` that it starts with, and then each answer's end. With no
/// `max_prompt_length`, the prompt is cut only on overflow, and not below half of `max_length`.
Cuts truncate(Encoded& example, int64_t max_length, std::optional<int64_t> max_prompt_length,
              std::optional<Token> bos);

/// The limits on a row's length, in tokens.
struct Limits {
  int64_t length = 0;
  std::optional<int64_t> prompt{};
  bool cuts_answers = true;  ///< false if `data.max_length` is `auto`; a row that is too long is then dropped
};

enum class ChatFit : uint8_t { whole, cut, frame_too_long, question_too_long };

/// Shortens a conversation's prompt to fit the limits. `longest_text` counts the prompt and the longest
/// answer. The oldest turns go first. After that, only an explicit limit on the prompt cuts the start of the
/// longest messages. The system prompt, the tools and the template's own text always stay. If answers may be
/// cut, the prompt keeps half of the remaining room.
ChatFit fit_chat(Row& row, int64_t longest_text, const Limits& limits, const Encoder& encoder,
                 const Encoding& encoding);

}  // namespace prefopt
