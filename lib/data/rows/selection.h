#pragma once

#include "data/rows/row.h"

// Selects a row's answers by the kind of objective and the kind of feedback.
namespace prefopt {

/// Whether the row's one answer must be grouped with the other answers to its prompt.
bool needs_grouping(const Row& row, const RowOptions& options);
/// A key that is equal for the rows whose answers form one group.
uint64_t answer_group_key(const Row& row);
/// Adds another row's answer to a list. The list's weight and margin are the means of its rows'.
void add_to_list(Row& list, Row row);

/// Swaps a list's best answer to the front, and returns its old index. Ties go by text, not by order.
size_t put_best_first(Row& list);
/// Splits a list that is too long into several, round-robin by score, so that the order of the rows does not
/// matter. Returns the indices of each new list's answers.
std::vector<std::vector<size_t>> split_answers(const Row& list);

/// The rows to encode, or why there are none.
struct Selected {
  std::vector<Row> rows;
  std::optional<Drop> drop{};
};

/// Selects the answers that the objective needs. A ranking gets the row with its best answer first, and SFT
/// that answer alone. Thumbs get a row for each best and worst answer. Every kept answer has a score.
Selected select_answers(Row row, const RowOptions& options, RowFindings& findings);

}  // namespace prefopt
