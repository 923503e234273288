#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"

namespace prefopt {

/// Why a row is left out.
enum class Drop : uint8_t {
  malformed,
  no_prompt,
  no_answer,
  identical_answers,
  identical_after_cut,
  user_turn_in_answer,
  not_sampled,
};

/// The first few row numbers, as in "row 3, 7".
std::string list_first_rows(std::span<const int64_t> rows);

/// What became of the rows of one source.
struct Counts {
  int64_t rows = 0;
  std::map<std::string, int64_t> shapes;
  std::map<Drop, std::vector<int64_t>> dropped;  ///< the numbers of the dropped rows, by cause
  std::vector<int64_t> prompts_cut;
  std::vector<int64_t> answers_cut;
  std::vector<int64_t> special_tokens;  ///< conversations whose own text spells a special token

  /// Appends the counts of the rows that follow these.
  void append(const Counts& later);

  [[nodiscard]] int64_t kept() const;
  /// The counts on one line. `list_rows` adds a line for each kind of drop and cut, with its first rows.
  [[nodiscard]] std::string describe(bool list_rows = false) const;
  [[nodiscard]] Json summary() const;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Counts, rows, shapes, dropped, prompts_cut, answers_cut, special_tokens)
};

}  // namespace prefopt
