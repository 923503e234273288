#pragma once

#include "data/rows/row.h"

// Finds where a row's prompt ends and its answers begin. The normalize functions take a row whose `prompt` is
// the content of its prompt column, or null, and set the row's notation.
namespace prefopt {

// The markers of the turns in a transcript, such as hh-rlhf's.
inline constexpr std::string_view kAssistantTurn = "\n\nAssistant:";
inline constexpr std::string_view kHumanTurn = "\n\nHuman:";

/// Separates the prompt from the answers in a row of strings. With `as_chat`, it becomes a conversation.
void normalize_text_row(Row& row, Needs needs, bool as_chat);
/// Separates the prompt from the answers in a conversation. A string stands for one message.
void normalize_conversation(Row& row, Needs needs);

/// Puts a system message, unless it is empty, and earlier turns before a conversation's prompt.
void prepend_context(Row& row, const std::string& system, const Json& history);

/// Moves the prompt's turns from the assistant's first reply on into the only answer. Returns false if the
/// prompt has no such reply.
bool score_all_turns(Row& row);

}  // namespace prefopt
