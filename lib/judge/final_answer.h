// Finds the result in a model's answer, or in a row's worked solution.

#pragma once

#include <optional>
#include <string_view>

namespace prefopt {

/// The part of a text that is marked as its result: the last `\boxed{}`, the last `<answer>` element, or a
/// last line that starts with `####`.
std::optional<std::string_view> marked_result(std::string_view text);

/// The only number in a text, or nothing if it has none, several, or a root or the like.
std::optional<long double> only_number(std::string_view text);
/// The last number in bold on a text's last line, or else the text's last number. A number may have a sign,
/// separators of thousands or an exponent, or be a fraction.
std::optional<long double> last_number_in(std::string_view text);

/// The capital letter that a text picks: the text itself, as in "(B)" or "B. Paris", or after "answer is".
std::optional<char> picked_letter(std::string_view text);

}  // namespace prefopt
