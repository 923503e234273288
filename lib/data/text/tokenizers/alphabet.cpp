#include "data/text/tokenizers/alphabet.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text/unicode.h"

namespace prefopt {
namespace {

/// GPT-2's byte alphabet. Printable Latin-1 bytes map to themselves, and the others to U+0100 on, in order.
constexpr std::array<char32_t, 256> kAlphabet = [] {
  std::array<char32_t, 256> alphabet{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < alphabet.size(); ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet[byte] = visible ? byte : next++;
  }
  return alphabet;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) append_utf8(spelling, kAlphabet[static_cast<unsigned char>(byte)]);
  return spelling;
}

std::string from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  for (const std::string_view character : split_characters(spelling)) {
    const auto* found = std::ranges::find(kAlphabet, first_character(character).code);
    if (found == kAlphabet.end()) return std::string(spelling);
    bytes += static_cast<char>(found - kAlphabet.begin());
  }
  return bytes;
}

std::string byte_token_name(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::string from_piece(std::string_view piece) {
  if (piece.size() == 6) {
    unsigned char byte = 0;
    std::from_chars(&piece[3], &piece[5], byte, 16);
    if (piece == byte_token_name(byte)) return {static_cast<char>(byte)};
  }
  return replace_all(piece, kSpaceMark, " ");
}

}  // namespace prefopt
