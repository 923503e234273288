#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace prefopt {

/// Whether the file descriptor is a terminal that takes escape sequences.
bool is_terminal(int descriptor);
/// The terminal's width, or `fallback` if the descriptor is no terminal or reports none.
int64_t terminal_columns(int descriptor, int64_t fallback);

enum class Colour : uint8_t { red = 31, yellow = 33 };
/// `text` in colour if the descriptor is a terminal and `NO_COLOR` is unset or empty; otherwise plain.
std::string coloured(std::string_view text, Colour colour, int descriptor);

/// Two untrusted texts, made printable and wrapped into columns of `width` cells each.
std::string side_by_side(std::string_view left, std::string_view right, int64_t width);

}  // namespace prefopt
