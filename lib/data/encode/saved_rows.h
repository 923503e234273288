#pragma once

#include <optional>

#include "base/os/files.h"
#include "data/rows/row.h"

namespace prefopt {

/// Writes a row, whose answers are selected, in the shape that `inspect --write` saves. Returns null if that
/// would not read back as the same row.
Json as_saved_row(const Row& row, Needs needs);

/// The columns of a row that its saved form keeps beside its texts: the unused ones, and those without a
/// role.
Json columns_to_save(const Json& object, const WantedColumns& columns, const ColumnFindings& findings);

/// The saved forms of the training rows, which wait in a temporary file until it is known which are kept.
class RowArchive {
 public:
  /// Numbers the rows that follow after `earlier_rows` of other sources.
  void begin_source(int64_t earlier_rows) { earlier_rows_ = earlier_rows; }
  /// `saved` has the row's `columns`, and its `examples` as as_saved_row() gives them.
  void add(int64_t row, const Json& saved);
  [[nodiscard]] Json find(int64_t row) const;

 private:
  File file_ = File::temporary();
  int64_t bytes_ = 0;
  int64_t earlier_rows_ = 0;
  std::vector<std::pair<int64_t, int64_t>> places_;  ///< each row's offset and size in the file
};

}  // namespace prefopt
