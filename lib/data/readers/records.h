#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/json/json.h"
#include "base/os/text_file.h"
#include "data/rows/columns.h"

namespace prefopt {

inline constexpr size_t kMaxRowBytes = size_t{16} << 20;

/// One row of a file, found but not yet parsed, so that parsing can run on any thread.
struct Record {
  std::string place;  ///< the text after the file's name in a message, such as ":12"
  size_t bytes;
  std::function<Json()> parse;  ///< throws an InputError for a malformed row
  std::shared_ptr<const std::string>
      json{};  ///< the row's text in a JSON file, whose numbers `parse` gives as text
};

/// Reads one file as a stream of rows. It throws only if an error also hides the rows that follow.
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

/// Opens a file of rows, detecting the format by content. `name` is for error messages, and its extension
/// settles a doubt. `columns` tell a table's header from the titles above it.
std::unique_ptr<RecordReader> open_records(const fs::path& path, const std::string& name,
                                           const WantedColumns& columns);
/// Opens a file as open_records() does, for the text formats only.
std::unique_ptr<RecordReader> open_text_records(const fs::path& path, const std::string& name,
                                                const WantedColumns& columns);

/// Opens rows in a text format from a LineReader that is open already.
std::unique_ptr<RecordReader> open_text_records(std::unique_ptr<LineReader> lines, const std::string& name,
                                                const WantedColumns& columns);
/// Whether a file that is about to be read starts as JSON rows do.
bool starts_as_json(const LineReader& lines);

enum class FileFormat : uint8_t { json, csv, parquet, arrow };
/// The format that a file's name implies, if any.
std::optional<FileFormat> format_by_name(std::string_view name);

}  // namespace prefopt
