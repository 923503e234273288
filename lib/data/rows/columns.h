#pragma once

#include <memory>
#include <optional>

#include "base/json/json.h"
#include "config/config.h"
#include "data/rows/counts.h"

// Finding a row's cells by the names of their columns.
namespace prefopt {

/// The placeholder for a cell that the reader did not load, since no shape uses its column.
inline Json unread_cell() { return Json::binary({}); }

/// The columns that a reader looks for: the user's names, and any that the run needs besides.
struct WantedColumns : Columns {
  WantedColumns(Columns named = {}) : Columns(std::move(named)) {}  // NOLINT(google-explicit-constructor)

  /// The columns that a source is read with.
  WantedColumns(const DataConfig& data, const Source& source);

  /// The columns that are read although they have no role.
  [[nodiscard]] std::vector<std::string> others() const;

  Filter where;               ///< `data.where`, with the source's own conditions
  std::string split_by;       ///< `data.split_by`
  std::string unit;           ///< `privacy.unit_column`
  bool only_prompts = false;  ///< whether the rows need no answers
};

struct Cell {
  std::string column;  ///< the column's name as the row spells it
  const Json* value;
  std::shared_ptr<const Json> owner{};  ///< owns `value` if that is not stored in the row itself
};

/// A row's cells, with a record of which are used, so that the unused ones can be reported.
class RowCells {
 public:
  /// Indexes a row. With `are_text`, as in CSV, every cell is a string that may hold other values as JSON.
  RowCells(const Json& object, bool are_text);

  [[nodiscard]] const Json& object() const { return object_; }
  [[nodiscard]] bool are_text() const { return are_text_; }

  /// Finds the cell at a name or a dotted path, ignoring case. A number in the path indexes a list. Any other
  /// step applies to each of a list's items, and gives a list. A null counts as absent.
  [[nodiscard]] std::optional<Cell> find(std::string_view path) const;
  /// Whether the row has that column, even with a null in it.
  [[nodiscard]] bool has_column(std::string_view name) const;

  void use(const std::string& column) { used_.insert(column); }
  void release(const std::string& column) { used_.erase(column); }
  /// Calls `visit` with the path and the value of each part of the row that is neither used nor null.
  void for_each_unused(const std::function<void(const std::string&, const Json&)>& visit) const;

 private:
  void visit_unused(const std::string& path, const Json& value,
                    const std::function<void(const std::string&, const Json&)>& visit) const;

  const Json& object_;
  bool are_text_;
  /// Each column by its name in lower case.
  std::multimap<std::string, Json::const_iterator, std::less<>> columns_;
  std::set<std::string> used_;
};

/// A column's name as it is looked up: in lower case, with an underscore for each space or hyphen.
std::string plain_name(std::string_view name);
/// Parses a string that holds a JSON list or object. Returns any other value unchanged.
Json unpacked(const Json& value);
/// Whether a value is null, or a text or a list with nothing in it.
bool is_blank(const Json& value);
/// Whether a column is named as one of images, videos or sounds.
bool is_media_column(std::string_view name);

/// Guesses from an ignored column's name what it holds.
Hint hint_of(std::string_view path);

/// Whether a column is named as a measure of quality, and not as a choice between answers.
bool names_rating(std::string_view path);
/// Whether a column is named as readers' reactions, such as upvotes.
bool names_reaction(std::string_view path);
/// Whether a column is named as the id of a person.
bool names_person(std::string_view path);
/// A row's column names as "a, b, c", for error messages.
std::string column_names(const Json& object);

/// A value in one spelling, so that 17 and 17.0, or Ann and ann, are equal.
std::string canonical_value(const Json& value);

/// Whether a canonical_value() is one that tools write for a missing value.
bool is_missing_value(std::string_view value);

/// The id in a row's column as canonical_value() spells it, or nothing if the row has no id there.
std::optional<std::string> id_in(const RowCells& cells, const std::string& column);

// A row that `inspect --write` saved starts with its old number. Its other old columns are in one object.
inline constexpr const char* kSavedRowNumber = "prefopt_row";
inline constexpr const char* kSavedColumns = "columns";
inline constexpr const char* kSavedObjective =
    "objective";  ///< the objective that its answers were selected for

/// In a row that a private config saved, its `privacy.unit_column`, or an empty text.
inline constexpr const char* kSavedUnit = "privacy_unit";

/// The object in which a row's filters and ids are looked up.
inline const Json& own_columns(const Json& object) {
  return object.contains(kSavedRowNumber) && member(object, kSavedColumns).is_object() ? object[kSavedColumns]
                                                                                       : object;
}

/// The id of a row's privacy unit, read from `column`. Spellings of one id, such as 17 and 17.0 or Ann and
/// ann, give the same result, since one person split into two units would be protected less.
std::string unit_of(const Json& object, const std::string& column);

}  // namespace prefopt
