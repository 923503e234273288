#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/byte_reader.h"

namespace prefopt {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// Reads a text file line by line, as people save it: gzipped or not, UTF-8 or UTF-16, with or without a byte
/// order mark, and with any of the three line endings. Lines come back as UTF-8, without their ending.
class LineReader {
 public:
  LineReader(fs::path path, size_t max_line_bytes);

  std::optional<std::string> next();
  /// For lines of any length: appends some more of the present line, or the start of the next. False at the
  /// end.
  bool append_part(std::string& text);
  /// The first few kilobytes, before anything is read.
  std::string_view peek();
  /// Of the line last returned, from 1.
  [[nodiscard]] int64_t line_number() const { return line_number_; }
  /// Whether the line last returned had an ending; only a file's last line may lack one.
  [[nodiscard]] bool line_was_ended() const { return line_was_ended_; }

 private:
  enum class Encoding : uint8_t { unknown, utf8, utf16_little, utf16_big };

  bool refill();
  void detect_encoding();
  void decode_utf16();

  fs::path path_;
  size_t max_line_bytes_;
  ByteReader bytes_;
  Encoding encoding_ = Encoding::unknown;
  std::string raw_;   ///< read but not yet decoded
  std::string text_;  ///< decoded, and consumed up to `position_`
  size_t position_ = 0;
  int64_t line_number_ = 0;
  bool after_carriage_return_ = false;
  bool line_was_ended_ = true;
};

/// A whole file by LineReader's rules, with "\n" for each line ending. Refuses one that is not valid text.
std::string read_text(const fs::path& path, size_t max_bytes);

}  // namespace prefopt
