#pragma once

#include "base/os/text_file.h"
#include "data/readers/records.h"

namespace prefopt {

// A reader for each format. `name` is the file's, for messages.

/// The record that `lines` has just been read to the end of. If its bytes were not text, parsing says so, and
/// adds `advice`.
inline Record text_record(LineReader& lines, Record record, const char* advice = "") {
  if (lines.take_invalid())
    record.parse = [advice]() -> Json { throw InputError("{}{}", kInvalidText, advice); };
  return record;
}

/// One object on each line.
std::unique_ptr<RecordReader> read_json_lines(std::unique_ptr<LineReader> lines);
/// An array of objects, or objects one after another, laid out in any way.
std::unique_ptr<RecordReader> read_json_values(std::unique_ptr<LineReader> lines, const std::string& name);
/// CSV, with commas, semicolons, tabs or bars.
std::unique_ptr<RecordReader> read_table(std::unique_ptr<LineReader> lines, const std::string& name,
                                         const WantedColumns& columns);

/// A table's header must be among so many first rows that are not empty.
inline constexpr int kMostTitleLines = 20;
inline constexpr size_t kMaxColumns = 2000;
/// Whether `names` are a table's header. A lone known name may be a title's word, unless that column is
/// enough.
bool is_table_header(const std::vector<std::string>& names, const WantedColumns& columns);
/// What to do about a table that has no such header. `names` are those of its likeliest row.
std::string advise_on_header(const std::vector<std::string>& names, const WantedColumns& columns);

/// An Excel workbook, of which one visible sheet must have a header.
std::unique_ptr<RecordReader> read_workbook(const fs::path& path, const std::string& name,
                                            const WantedColumns& columns);

enum class ArrowFormat : uint8_t { parquet, file, stream };
/// Columns that no row shape uses are not decoded, and read as null.
std::unique_ptr<RecordReader> read_arrow(const fs::path& path, const std::string& name, ArrowFormat format,
                                         const WantedColumns& columns);

}  // namespace prefopt
