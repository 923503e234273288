// Finds the result in a model's answer, or in a row's worked solution.

#pragma once

#include <optional>
#include <string_view>

namespace prefopt {

/// The part of a text that is marked as its result: the last `\boxed{}`, the last `<answer>` element, or a
/// last line that starts with `####`.
std::optional<std::string_view> marked_result(std::string_view text);

// A number may have a sign, separators of thousands or an exponent, or be a fraction or a mixed number.

/// The only number after a text's last `=`. Nothing if there is none, several, any algebra, or over 19
/// digits.
std::optional<long double> only_number(std::string_view text);
/// The number that follows the last "answer is" or "answer:". Without that, it is the last number of the
/// text, or the last one in bold on that number's line.
std::optional<long double> stated_number(std::string_view text);

/// The letter from A to J that follows the last "answer is", or else the only one that the text names.
std::optional<char> picked_letter(std::string_view text);

}  // namespace prefopt
