#include "data/readers/records.h"

#include <array>

#include "base/lfs.h"
#include "base/text/unicode.h"
#include "data/readers/readers.h"

namespace prefopt {
namespace {

void refuse_other_formats(const std::string& name, std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kOthers{{
      {kLfsSignature, kLfsPointer},
      {"PK\x03\x04", "a zip archive or a workbook; unpack it, or save it as CSV"},
      {"\xD0\xCF\x11\xE0", "a workbook; save it as .xlsx or CSV"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it, or use gzip"},
      {"\xFD"
       "7zXZ",
       "compressed with xz; unpack it, or use gzip"},
      {"BZh", "compressed with bzip2; unpack it, or use gzip"},
      {"PAR1", "Parquet, gzipped or through a pipe; name the plain file"},
      {"\xFF\xFF\xFF\xFF", "Arrow, gzipped or through a pipe; name the plain file"},
  }};
  for (const auto& [magic, what] : kOthers) {
    if (start.starts_with(magic)) throw InputError("{}: this is {}", name, what);
  }
}

}  // namespace

std::optional<FileFormat> format_by_name(std::string_view name) {
  std::string lower = to_lower(name);
  // Only gzip is read. The others are listed so that such files are refused, and not skipped.
  for (const std::string_view packed : {".gz", ".zst", ".bz2", ".xz"}) {
    if (lower.ends_with(packed)) lower.resize(lower.size() - packed.size());
  }
  const std::string ending = fs::path(lower).extension();
  if (ending == ".json" || ending == ".jsonl" || ending == ".ndjson") return FileFormat::json;
  if (ending == ".csv" || ending == ".tsv") return FileFormat::csv;
  if (ending == ".parquet") return FileFormat::parquet;
  return ending == ".arrow" ? std::optional(FileFormat::arrow) : std::nullopt;
}

bool starts_as_json(const LineReader& lines) {
  const std::string_view start = trim_start(lines.peek());
  const std::string_view second = trim_start(start.substr(std::min<size_t>(start.size(), 1)));
  return (start.starts_with('{') && second.starts_with('"')) ||
         (start.starts_with('[') && (second.starts_with('{') || second.starts_with(']')));
}

std::unique_ptr<RecordReader> open_text_records(const fs::path& path, const std::string& name,
                                                const WantedColumns& columns) {
  return open_text_records(std::make_unique<LineReader>(path, kMaxRowBytes), name, columns);
}

std::unique_ptr<RecordReader> open_text_records(std::unique_ptr<LineReader> lines, const std::string& name,
                                                const WantedColumns& columns) {
  refuse_other_formats(name, lines->first_bytes());
  if (lines->peek().substr(0, 4).find('\0') != std::string_view::npos)
    throw InputError("{}: the file starts with zero bytes, so it is not UTF-8 text; save it as UTF-8", name);
  const std::string_view start = trim_start(lines->peek());
  if (!starts_as_json(*lines) && !start.empty() && format_by_name(name) != FileFormat::json)
    return read_table(std::move(lines), name, columns);
  const std::string_view first_line = trim(start.substr(0, start.find_first_of("\r\n")));
  // Each line may be one conversation. An array of rows has no message as its first item.
  const std::string_view first_item = first_line.substr(0, first_line.find('}'));
  const bool lists_messages = std::ranges::count(first_item, '{') == 1 &&
                              (first_item.find("\"role\":") != std::string_view::npos ||
                               first_item.find("\"from\":") != std::string_view::npos) &&
                              (first_item.find("\"content\":") != std::string_view::npos ||
                               first_item.find("\"value\":") != std::string_view::npos);
  return (start.starts_with('[') && !lists_messages) || first_line == "{"
             ? read_json_values(std::move(lines), name)
             : read_json_lines(std::move(lines));
}

std::unique_ptr<RecordReader> open_records(const fs::path& path, const std::string& name,
                                           const WantedColumns& columns) {
  if (std::error_code unreadable; fs::is_regular_file(path, unreadable)) {
    std::string magic(6, '\0');
    File(path, File::Mode::read).read_some(magic.data(), std::ssize(magic));
    if (magic.starts_with("PAR1")) return read_arrow(path, name, ArrowFormat::parquet, columns);
    if (magic.starts_with("PK\x03\x04")) return read_workbook(path, name, columns);
    if (magic == "ARROW1") return read_arrow(path, name, ArrowFormat::file, columns);
    if (magic.starts_with("\xFF\xFF\xFF\xFF")) return read_arrow(path, name, ArrowFormat::stream, columns);
  }
  if (const auto format = format_by_name(name);
      fs::exists(path) && (format == FileFormat::parquet || format == FileFormat::arrow)) {
    refuse_other_formats(name, ByteReader(path).next());
    throw InputError("{}: the file does not start as {} files do; copy or download it again", name,
                     format == FileFormat::parquet ? "parquet" : "arrow");
  }
  return open_text_records(path, name, columns);
}

}  // namespace prefopt
