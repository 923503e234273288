#pragma once

#include <iconv.h>

#include <deque>
#include <string>

namespace prefopt {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// Decodes a file's bytes to text. They are UTF-8, unless a byte order mark says UTF-16.
class TextDecoder {
 public:
  /// Valid UTF-8, with a question mark in place of each character that could not be decoded.
  struct Text {
    std::string text;
    std::deque<size_t> invalid;  ///< the offsets of those question marks
  };

  explicit TextDecoder(std::string_view first_bytes);
  TextDecoder(const TextDecoder&) = delete;
  TextDecoder& operator=(const TextDecoder&) = delete;
  ~TextDecoder() { ::iconv_close(converter_); }

  /// Decodes the file's next bytes, which may end within a character. Empty `bytes` mark the end of the file.
  Text decode(std::string_view bytes);

 private:
  size_t unit_bytes_;
  iconv_t converter_;
  std::string pending_;
};

}  // namespace prefopt
