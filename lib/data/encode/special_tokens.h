#pragma once

#include "data/rows/row.h"
#include "data/text/tokenizer.h"

// A row's own text may spell a special token, by chance or to forge a turn.
namespace prefopt {

/// Whether any text of the row spells a special token, other than an EOS at the very end of an answer.
bool spells_special_token(const Row& row, const Tokenizer& tokenizer);

/// An escape string for Tokenizer::encode() that does not occur in the row.
std::string escape_for(const Row& row);

/// Puts `escape` before each spelling of a special token in a conversation.
Row with_escapes(Row row, const Tokenizer& tokenizer, std::string_view escape);

}  // namespace prefopt
