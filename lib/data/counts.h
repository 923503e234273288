#pragma once

#include <array>
#include <cstdint>
#include <map>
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

/// What became of the rows of one source.
struct Counts {
  int64_t rows = 0;
  std::map<std::string, int64_t> shapes;
  std::map<Drop, std::vector<int64_t>> dropped;  ///< row numbers
  std::vector<int64_t> prompts_cut;
  std::vector<int64_t> answers_cut;
  std::vector<int64_t> special_tokens;  ///< conversations whose own text spells a special token

  /// Appends the counts of the rows that follow these.
  void append(const Counts& later);

  [[nodiscard]] int64_t kept() const;
  /// One line. With `list_rows`, a line for each kind of drop and cut, with its first rows.
  [[nodiscard]] std::string describe(bool list_rows = false) const;
  [[nodiscard]] Json summary() const;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Counts, rows, shapes, dropped, prompts_cut, answers_cut, special_tokens)
};

}  // namespace prefopt
