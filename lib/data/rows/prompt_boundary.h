#pragma once

#include "data/rows/row.h"

// Where a row's prompt ends and its answers begin. Each function takes a row whose `prompt` is what its
// prompt column holds, or null, and sets the row's notation.
namespace prefopt {

// How a transcript, such as hh-rlhf's, marks its turns.
inline constexpr std::string_view kAssistantTurn = "\n\nAssistant:";
inline constexpr std::string_view kHumanTurn = "\n\nHuman:";

/// Settles a row of strings. With `as_chat`, it then becomes a conversation.
void settle_text(Row& row, Needs needs, bool as_chat);
/// Settles a row as a conversation, in which a string stands for one message.
void settle_conversation(Row& row, Needs needs);

/// Puts a system message, unless it is empty, and earlier turns before a conversation's prompt.
void add_frame(Row& row, const std::string& system, const Json& history);

/// Moves a conversation's earlier turns, from the assistant's first reply on, into its only answer. Returns
/// whether it had any.
bool score_all_turns(Row& row);

}  // namespace prefopt
