#include "base/text/unicode.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace prefopt {
namespace {

std::string map_case(std::string_view text, utf8proc_int32_t (*map)(utf8proc_int32_t)) {
  std::string mapped;
  for (const std::string_view character : split_characters(text)) {
    append_utf8(mapped, map(static_cast<utf8proc_int32_t>(first_character(character).code)));
  }
  return mapped;
}

}  // namespace

Character first_character(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x80) return {static_cast<char32_t>(text[0]), 1, true};
  utf8proc_int32_t code = 0;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                      static_cast<utf8proc_ssize_t>(text.size()), &code);
  if (bytes <= 0) return {U'\uFFFD', 1, false};
  return {static_cast<char32_t>(code), static_cast<size_t>(bytes), true};
}

Character last_character(std::string_view text) {
  for (size_t bytes = 1; bytes <= 4 && bytes <= text.size(); ++bytes) {
    const Character character = first_character(text.substr(text.size() - bytes));
    if (character.valid && character.bytes == bytes) return character;
  }
  return {U'\uFFFD', 1, false};
}

std::vector<std::string_view> split_characters(std::string_view text) {
  std::vector<std::string_view> characters;
  while (!text.empty()) {
    characters.push_back(text.substr(0, first_character(text).bytes));
    text.remove_prefix(characters.back().size());
  }
  return characters;
}

void append_utf8(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto count = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), count);
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const Character character = first_character(text);
    if (!character.valid) return false;
    text.remove_prefix(character.bytes);
  }
  return true;
}

bool is_space(char32_t code) {
  return (code >= 0x09 && code <= 0x0D) || code == 0x20 || code == 0x85 || code == 0xA0 || code == 0x1680 ||
         (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F ||
         code == 0x205F || code == 0x3000;
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_space(first_character(text).code))
    text.remove_prefix(first_character(text).bytes);
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_space(last_character(text).code)) text.remove_suffix(last_character(text).bytes);
  return text;
}

std::string to_utf8(std::string_view text) {
  std::string valid;
  for (const std::string_view character : split_characters(text))
    append_utf8(valid, first_character(character).code);
  return valid;
}

size_t unfinished_bytes(std::string_view text) {
  for (size_t count = 1; count <= std::min<size_t>(text.size(), 3); ++count) {
    const auto ones =
        static_cast<size_t>(std::countl_one(static_cast<unsigned char>(text[text.size() - count])));
    if (ones != 1) return ones > count ? count : 0;
  }
  return 0;
}

std::string to_lower(std::string_view text) { return map_case(text, utf8proc_tolower); }

std::string to_upper(std::string_view text) { return map_case(text, utf8proc_toupper); }

std::string fold_text(std::string_view text) {
  std::string folded(text);
  if (std::ranges::any_of(text, [](char c) { return static_cast<unsigned char>(c) >= 0x80; })) {
    utf8proc_uint8_t* mapped = nullptr;
    const auto size =
        utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &mapped,
                     static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD |
                                                    UTF8PROC_IGNORE));
    if (size >= 0) folded.assign(reinterpret_cast<const char*>(mapped), size);
    std::free(mapped);
  }
  std::erase_if(folded, [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); });
  for (char& c : folded) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return folded;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  if (part.size() > text.size() - from) return std::string_view::npos;
  const void* found = ::memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string replaced;
  for (size_t at = 0; !from.empty() && (at = find_text(text, from)) != std::string_view::npos;) {
    replaced.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return replaced.append(text);
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const std::string_view bytes : split_characters(text)) {
    const auto [code, size, valid] = first_character(bytes);
    const bool control = (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7F && code < 0xA0);
    if (valid && !control) {
      shown += bytes;
    } else {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes.back()));
    }
  }
  return shown;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 60;
  size_t end = 0;
  while (end < text.size() && end < kLongest) end += first_character(text.substr(end)).bytes;
  // An exception's message would end at a NUL.
  const std::string shown = replace_all(text.substr(0, end), std::string_view("\0", 1), "\\x00");
  return replace_all(shown, "\n", "\\n") + (end < text.size() ? "..." : "");
}

}  // namespace prefopt
