#pragma once

#include <array>
#include <span>

#include "base/json.h"
#include "config/config.h"

// Finding a row's cells by the names of their columns.
namespace prefopt {

using Names = std::span<const char* const>;

/// The names that are recognised. A reader of Arrow files loads no others.
namespace usual {

inline constexpr std::array kPrompt{"prompt", "question", "conversations"};
inline constexpr std::array kSystem{"system"};
inline constexpr std::array kChosen{"chosen"};
inline constexpr std::array kAnswer{kChosen[0], "completion", "messages"};  ///< of SFT
inline constexpr std::array kRejected{"rejected"};
inline constexpr std::array kIds{"prompt_ids", "chosen_ids", "rejected_ids"};
inline constexpr std::array kVariables{"tools", "chat_template_kwargs"};

}  // namespace usual

struct Cell {
  std::string column;
  const Json* value;

  /// Text as a string, and anything else as messages.
  [[nodiscard]] Json content(bool text_cells) const;
};

/// The column of that name, or else the one that differs only in case and surrounding spaces.
std::optional<Cell> find_cell(const Json& object, const std::string& name);
/// The column that the user named, which must exist, or else the first of the usual ones that does.
std::optional<Cell> find_role(const Json& object, const std::string& named, Names usual);
Cell require_role(const Json& object, const std::string& named, Names usual);

/// Names that are too vague to be taken for the prompt, and too likely to be passed over.
bool suggests_prompt(const std::string& name);

/// "a, b, c", for messages.
std::string column_names(const Json& object);

/// Whether parse_row() may look at a column of this name.
bool is_used_column(std::string_view name, const Columns& columns);

/// What a row has in the column of its privacy unit. Ids that differ only as files spell them are the same,
/// since one person split in two would be protected less.
std::string unit_of(const Json& object, const std::string& column);

}  // namespace prefopt
