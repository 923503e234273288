#pragma once

#include "data/rows/row.h"

// What each kind of objective makes of each kind of feedback.
namespace prefopt {

/// Whether the row has one answer, which means something only beside the other answers to its prompt.
bool awaits_rivals(const Row& row, const RowOptions& options);
/// Equal for rows whose answers are rivals.
uint64_t rivals_key(const Row& row);
/// Adds another row's answer to a list. The list's weight and margin are the means of its rows'.
void add_rival(Row& list, Row row);

/// Swaps the best answer of some ratings to the front, and returns where it was. Among equals the text
/// decides, and not the order.
size_t put_best_first(Row& list);
/// Deals the answers of a list that is too long into several, so that each gets its share of every score,
/// whatever their order. Returns the places of each new list's answers.
std::vector<std::vector<size_t>> deal_answers(const Row& list);

/// The rows to encode, or why there are none.
struct Selected {
  std::vector<Row> rows;
  std::optional<Drop> drop{};
};

/// A ranking is the row with its best answer first, SFT takes that answer alone, and thumbs are a row for
/// each of the best and the worst answers. Every answer that is left has a score.
Selected select_answers(Row row, const RowOptions& options, RowFindings& findings);

}  // namespace prefopt
