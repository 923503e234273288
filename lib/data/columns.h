#pragma once

#include <array>
#include <span>

#include "base/json.h"
#include "config/config.h"

// Finding a row's cells by the names of their columns.
namespace prefopt {

using Names = std::span<const char* const>;

/// The column names that are recognised. A reader of Arrow files loads no others.
namespace usual {

inline constexpr std::array kPrompt{"prompt", "question", "conversations"};
inline constexpr std::array kSystem{"system"};
inline constexpr std::array kChosen{"chosen"};
inline constexpr std::array kAnswer{kChosen[0], "completion", "messages"};  ///< SFT's answer column
inline constexpr std::array kRejected{"rejected"};
inline constexpr std::array kIds{"prompt_ids", "chosen_ids", "rejected_ids"};
inline constexpr std::array kVariables{"tools", "chat_template_kwargs"};

}  // namespace usual

struct Cell {
  std::string column;
  const Json* value;

  /// The cell's content: a string for text, and otherwise a list of messages.
  [[nodiscard]] Json content(bool text_cells) const;
};

/// The cell of the column `name`, or else of the column that differs only in case and surrounding spaces.
std::optional<Cell> find_cell(const Json& object, const std::string& name);
/// The cell of the column `named`, which must exist. If `named` is empty, the first `usual` column found.
std::optional<Cell> find_role(const Json& object, const std::string& named, Names usual);
Cell require_role(const Json& object, const std::string& named, Names usual);

/// Whether a column's name, such as "input", hints at a prompt but is too vague to be taken for one.
bool suggests_prompt(const std::string& name);

/// A row's column names as "a, b, c", for error messages.
std::string column_names(const Json& object);

/// Whether parse_row() may look at a column of this name.
bool is_used_column(std::string_view name, const Columns& columns);

/// The id of a row's privacy unit, read from `column`. Spellings of one id, such as 17 and 17.0, give the
/// same result, since one person split into two units would be protected less.
std::string unit_of(const Json& object, const std::string& column);

}  // namespace prefopt
