#pragma once

#include <span>

#include "base/error.h"
#include "config/objectives.h"
#include "data/rows/columns.h"

// The shapes that rows come in, and which of them a row has.
namespace prefopt {

class Tokenizer;

/// The error for answers without feedback. That is common in a log, so the row is dropped and counted.
class NoFeedback : public InputError {
 public:
  using InputError::InputError;
};

struct RowShape {
  /// The way a shape writes its texts. `chat` is for tools that always apply a chat template to strings.
  enum class Style : uint8_t { any, chat, ids };

  std::string_view name;  ///< empty for prefopt's own pairs and SFT rows
  Feedback feedback;
  Style style;
  /// The columns that a row must have, by the names that each may have.
  std::map<Role, std::vector<std::string_view>> columns;
  WinnerValues winner{};
  /// Converts the cells that a tool writes in a notation of its own.
  void (*rewrite)(Json& object) = nullptr;
};

/// The settings that decide how a row is read.
struct RowOptions {
  WantedColumns columns{};
  Needs needs = Needs::ranking;
  bool as_chat = false;
  WinnerValues winner{};
  bool refuses_media = false;  ///< whether a column of images is an error
  /// The tokenizer, if `data.as_chat` is `auto`. Already rendered text, or a row with no prompt, stays text.
  const Tokenizer* renderer = nullptr;
  Thumbs thumbs{};
  std::vector<std::string> ignored{};  ///< `data.ignore_columns`
};

/// Finds the first shape whose columns the row has. The user's names replace the shape's. If there is none,
/// it throws an InputError that says which columns to name.
const RowShape& find_shape(const RowCells& cells, const RowOptions& options);

/// The cells of a role: by the user's names, or else the shape's, or else the usual ones. There are several
/// if they are to be joined, and none if the row lacks the role.
std::vector<Cell> cells_of(Role role, const RowShape& shape, const RowCells& cells, const Columns& columns);

/// A thumb as true or false, if the value is one.
std::optional<bool> as_thumb(const Json& value);

/// Whether a column of this name may be read. A reader of Arrow files loads no others.
bool is_used_column(std::string_view name, const WantedColumns& columns);
/// Whether a column of this name may hold a prompt.
bool is_prompt_column(std::string_view name, const Columns& columns);
/// Whether a column of this name may hold a thumb.
bool is_label_column(std::string_view name, const Columns& columns);
/// Whether a column of this name may hold an answer.
bool is_answer_column(std::string_view name, const Columns& columns);

}  // namespace prefopt
