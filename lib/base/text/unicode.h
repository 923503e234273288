#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace prefopt {

struct Character {
  char32_t code;
  size_t bytes;
  bool valid;  ///< a byte that is not UTF-8 reads as U+FFFD, one byte long
};

/// The first or the last character of `text`, which must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);
std::vector<std::string_view> split_characters(std::string_view text);
void append_utf8(std::string& text, char32_t code);
bool is_utf8(std::string_view text);
/// `text` with U+FFFD in place of each byte that is not UTF-8.
std::string to_utf8(std::string_view text);
/// The number of bytes at the end of `text` that start a character and do not complete it.
size_t unfinished_bytes(std::string_view text);

/// Whether `code` has Unicode's White_Space property.
bool is_space(char32_t code);
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
inline std::string_view trim(std::string_view text) { return trim_end(trim_start(text)); }

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
/// `text` without its white space, its case, and the differences that NFKC removes.
std::string fold_text(std::string_view text);
/// Finds `part` like `text.find(part, from)`, but always in linear time.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Untrusted text made safe for a terminal: control characters other than newline and tab become escapes.
std::string printable(std::string_view text);
/// The start of a value, for an error message.
std::string excerpt(std::string_view text);

}  // namespace prefopt
