#pragma once

#include "data/rows/shapes.h"

// Advice for a user whose columns are not recognised. Following it literally must read the rows correctly, so
// it never guesses which of two answers is better.
namespace prefopt {

/// Explains why a row matches no shape, and which columns to name.
std::string advise_on_columns(const RowCells& cells, const RowOptions& options);

/// Whether a column that looks like a part of the prompt may hold text of the user's turn.
bool may_be_prompt_text(std::string_view path);
/// The unused columns that look like the prompt's text, in the row's order.
std::vector<std::string> find_prompt_columns(const RowCells& cells);

/// How advice spells the two settings of columns: as keys of the config, or as a command's flags.
struct ColumnSettings {
  std::string_view name = "data.columns=";
  std::string_view ignore = "data.ignore_columns=";
};

/// The setting `data.columns={...}` with the user's names and those of `added`.
std::string columns_setting(const Columns& columns, const std::map<Role, std::vector<std::string>>& added,
                            const ColumnSettings& spelling = {});

inline constexpr const char* kFoundNull = "found null; expected a string in quotes or a list of messages";
inline constexpr const char* kOnlyPrompts =
    "if these are prompts without answers, set online.judge to train on the model's own answers, or with a "
    "teacher objective.on_policy=true";

}  // namespace prefopt
