#pragma once

#include "base/os/text_file.h"
#include "data/readers/records.h"

namespace prefopt {

// The readers of each format. `name` is the file's name, for messages.

/// Checks the record just read from `lines`. If it was not valid text, its parse() throws with `advice`.
inline Record text_record(LineReader& lines, Record record, const char* advice = "") {
  if (lines.take_invalid())
    record.parse = [advice]() -> Json { throw InputError("{}{}", kInvalidText, advice); };
  return record;
}

/// Reads JSONL, which has one object on each line.
std::unique_ptr<RecordReader> read_json_lines(std::unique_ptr<LineReader> lines);
/// Reads an array of objects, or objects one after another, with any line breaks.
std::unique_ptr<RecordReader> read_json_values(std::unique_ptr<LineReader> lines, const std::string& name);
/// Reads CSV that is delimited by commas, semicolons, tabs or bars.
std::unique_ptr<RecordReader> read_table(std::unique_ptr<LineReader> lines, const std::string& name,
                                         const WantedColumns& columns);

/// The number of leading non-empty rows that are searched for a table's header.
inline constexpr int kMostTitleLines = 20;
inline constexpr size_t kMaxColumns = 2000;
/// Whether `names` are a table's header. One known name counts only if that column is enough for a row.
bool is_table_header(const std::vector<std::string>& names, const WantedColumns& columns);
/// Gives advice on a table that has no known header. `names` are the cells of its likeliest row.
std::string advise_on_header(const std::vector<std::string>& names, const WantedColumns& columns);

/// Reads an Excel workbook. Exactly one of its visible sheets must have a header.
std::unique_ptr<RecordReader> read_workbook(const fs::path& path, const std::string& name,
                                            const WantedColumns& columns);

enum class ArrowFormat : uint8_t { parquet, file, stream };
/// Reads Parquet or Arrow. Columns that no row shape uses are not decoded, and read as unread_cell().
std::unique_ptr<RecordReader> read_arrow(const fs::path& path, const std::string& name, ArrowFormat format,
                                         const WantedColumns& columns);

}  // namespace prefopt
