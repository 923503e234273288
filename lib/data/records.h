#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/json.h"
#include "config/config.h"

namespace prefopt {

inline constexpr size_t kMaxRowBytes = size_t{16} << 20;

/// One row of a file, found but not yet parsed, so that parsing can run on any thread.
struct Record {
  std::string place;  ///< follows the file's name in a message: ":12"
  size_t bytes;
  std::function<Json()> parse;  ///< throws an InputError for a malformed row
};

/// Reads one file as a stream of rows. It throws only where the rows that follow cannot be found either.
class RecordReader {
 public:
  RecordReader() = default;
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;
  virtual ~RecordReader() = default;

  virtual std::optional<Record> next() = 0;
  /// Whether every cell is a string, so that a list can only be written in one as JSON.
  [[nodiscard]] virtual bool has_text_cells() const { return false; }
};

/// Tells the format by the file's content. `name` is for messages, and its ending settles a doubt. `columns`
/// tell a table's header from the titles above it.
std::unique_ptr<RecordReader> open_records(const fs::path& path, const std::string& name,
                                           const Columns& columns);
/// The same, for the formats that are text.
std::unique_ptr<RecordReader> open_text_records(const fs::path& path, const std::string& name,
                                                const Columns& columns);

/// "json", "csv", "parquet" or "arrow", by a file's name; empty for any other.
std::string format_by_name(std::string_view name);

}  // namespace prefopt
