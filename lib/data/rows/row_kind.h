#pragma once

#include <string>

#include "base/json/json.h"

namespace prefopt {

/// The kind of feedback that a row has on its answers.
enum class Feedback : uint8_t {
  none,    ///< one answer, to imitate
  pair,    ///< one answer is better than the other, or they tie
  list,    ///< the answers have scores or an order
  thumb,   ///< one answer, which is desirable or not
  rating,  ///< one answer with a score. The rows of one prompt form a list
};

/// The way a file writes a row. In the "whole" forms and in a transcript, each answer holds the prompt.
enum class Notation : uint8_t { text, whole_texts, transcripts, messages, whole_conversations, token_ids };

/// The kind of row that was recognised.
struct RowKind {
  std::string shape{};  ///< RowShape::name
  Notation notation = Notation::text;
  bool as_chat = false;  ///< whether plain text was turned into messages
  Feedback feedback = Feedback::none;

  /// Whether the row has that notation, and was not turned into messages.
  [[nodiscard]] bool is(Notation other) const { return notation == other && !as_chat; }
  [[nodiscard]] bool is_written_as_messages() const {
    return notation == Notation::messages || notation == Notation::whole_conversations;
  }
  /// Whether the row goes through the chat template.
  [[nodiscard]] bool is_conversation() const { return as_chat || is_written_as_messages(); }

  /// The kind's name for people, such as "thumbs: text as chat".
  [[nodiscard]] std::string name() const {
    constexpr std::array kWords{"text",     "whole texts",         "transcripts",
                                "messages", "whole conversations", "token ids"};
    return fmt::format("{}{}{}{}", shape, shape.empty() ? "" : ": ", kWords.at(static_cast<size_t>(notation)),
                       as_chat ? " as chat" : "");
  }

  auto operator<=>(const RowKind&) const = default;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RowKind, shape, notation, as_chat, feedback)
};

}  // namespace prefopt
