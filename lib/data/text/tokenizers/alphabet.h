#pragma once

#include <string>
#include <string_view>

namespace prefopt {

// The two ways in which vocabularies spell text.

/// The character that sentencepiece-style vocabularies write for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

/// Spells bytes in GPT-2's byte-level alphabet, which has one printable character for each byte.
std::string to_byte_alphabet(std::string_view bytes);
std::string from_byte_alphabet(std::string_view spelling);

/// The name of a byte's fallback token, such as `<0x0A>`.
std::string byte_token_name(unsigned char byte);
/// The bytes of a sentencepiece-style piece.
std::string from_piece(std::string_view piece);

}  // namespace prefopt
