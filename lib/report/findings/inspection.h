#pragma once

#include <ostream>

#include "data/dataset/dataset.h"
#include "data/text/tokenizer.h"

namespace prefopt {

/// Prints the first `rows` examples as the model sees them, length percentiles, and what was dropped or cut.
void print_inspection(std::ostream& out, const Dataset& data, const Tokenizer& tokenizer, size_t rows,
                      const Algorithm& algorithm, bool prompt_scored);

/// Prints the first `rows` prompts of an online run, and what was dropped or cut.
void print_prompts(std::ostream& out, const Dataset& data, const Tokenizer& tokenizer, size_t rows);

/// Prints how many training rows differ little from an earlier one, and the first few.
void print_near_copies(std::ostream& out, const Dataset& data);

/// An example as a row of token ids, without its number, weight and margin.
Json as_token_ids(const Example& example, const Algorithm& algorithm);

/// Adds an example's weight and margin to its line, unless they have no effect.
void add_row_facts(Json& line, const RowFacts& facts);

/// Prints a line of JSON with the token ids of each kept training row, in file order.
void print_token_ids(std::ostream& out, const Dataset& data, const Algorithm& algorithm);

}  // namespace prefopt
