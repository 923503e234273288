#pragma once

#include "base/text_file.h"
#include "data/records.h"

namespace prefopt {

// A reader for each format. `name` is the file's, for messages.

/// One object on each line.
std::unique_ptr<RecordReader> read_json_lines(std::unique_ptr<LineReader> lines);
/// An array of objects, or objects one after another, laid out in any way.
std::unique_ptr<RecordReader> read_json_values(std::unique_ptr<LineReader> lines, const std::string& name);
/// CSV, with commas, semicolons, tabs or bars.
std::unique_ptr<RecordReader> read_table(std::unique_ptr<LineReader> lines, const std::string& name,
                                         const Columns& columns);

enum class ArrowFormat : uint8_t { parquet, file, stream };
/// Columns that no row shape uses are not decoded, and read as null.
std::unique_ptr<RecordReader> read_arrow(const fs::path& path, const std::string& name, ArrowFormat format,
                                         const Columns& columns);

}  // namespace prefopt
