#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/os/byte_reader.h"
#include "base/text/text_decoder.h"

namespace prefopt {

/// The error message for a line for which LineReader::take_invalid() is true.
inline constexpr const char* kInvalidText = "not valid UTF-8; save the file as UTF-8";

/// Reads a text file line by line, as people save it: gzipped or not, in an encoding that TextDecoder reads,
/// and with any of the three line endings. Lines come back as valid UTF-8, without their ending.
class LineReader {
 public:
  LineReader(fs::path path, size_t max_line_bytes);

  std::optional<std::string> next();
  /// Appends the next part of a line, for reading lines of any length. Returns false at the end of the file.
  bool append_part(std::string& text);
  /// Whether any text that was returned since the last call had bytes that could not be decoded.
  bool take_invalid() { return std::exchange(has_invalid_, false); }

  /// The file's first few kilobytes, undecoded.
  [[nodiscard]] std::string_view first_bytes() const { return first_bytes_; }
  /// The file's first few kilobytes as text, before anything is read.
  [[nodiscard]] std::string_view peek() const;
  /// The number of the line last returned, from 1.
  [[nodiscard]] int64_t line_number() const { return line_number_; }
  /// Whether the line last returned had an ending; only a file's last line may lack one.
  [[nodiscard]] bool line_was_ended() const { return line_was_ended_; }

 private:
  bool refill();

  fs::path path_;
  size_t max_line_bytes_;
  ByteReader bytes_;
  std::string first_bytes_;
  TextDecoder decoder_;
  TextDecoder::Text piece_;  ///< consumed up to `position_`
  size_t position_ = 0;
  int64_t line_number_ = 0;
  bool after_carriage_return_ = false;
  bool line_was_ended_ = true;
  bool has_invalid_ = false;
};

/// Reads a whole file as LineReader does, with "\n" for each line ending. Refuses invalid text.
std::string read_text(const fs::path& path, size_t max_bytes);

}  // namespace prefopt
