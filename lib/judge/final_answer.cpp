#include "judge/final_answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "base/text/unicode.h"
#include "data/text/tokenizers/pattern.h"

namespace prefopt {

namespace {

constexpr auto kNowhere = std::string_view::npos;

std::vector<std::string_view> matches_of(const Pattern& pattern, std::string_view text) {
  std::vector<std::string_view> matches;
  for (const auto& [part, matched] : pattern.cut(text)) {
    if (matched) matches.push_back(part);
  }
  return matches;
}

std::optional<std::string_view> last_boxed(std::string_view text) {
  constexpr std::string_view kOpening = "\\boxed{";
  const size_t start = text.rfind(kOpening);
  if (start == kNowhere) return std::nullopt;
  const std::string_view rest = text.substr(start + kOpening.size());
  for (size_t at = 0, depth = 1; at < rest.size(); ++at) {
    if (rest[at] == '{') ++depth;
    if (rest[at] != '}' || --depth > 0) continue;
    constexpr std::string_view kText = "\\text{";
    const std::string_view content = trim(rest.substr(0, at));
    const bool is_text = content.starts_with(kText) && content.find('}') + 1 == content.size();
    return is_text ? trim(content.substr(kText.size(), content.size() - kText.size() - 1)) : content;
  }
  return std::nullopt;
}

/// The value of one match of numbers_in(), in which a fraction is spelled `a/b`.
long double value_of(std::string_view match) {
  std::string spelled(match);
  std::erase_if(spelled, [](char c) { return c == ',' || c == '$' || c == '\\'; });
  char* rest = nullptr;
  const long double first = std::strtold(spelled.c_str(), &rest);
  const char mark = *rest;
  if (mark == '\0') return first;
  const long double second = std::strtold(rest + 1, &rest);
  if (mark == ':') return second == 0 ? first : NAN;  // a time of day
  if (mark == '/') return first / second;
  const long double denominator = std::strtold(rest + 1, nullptr);  // a mixed number
  return (first * denominator + std::copysign(second, first)) / denominator;
}

/// Replaces each match of `pattern` by what `replacement` makes of it.
std::string rewritten(std::string_view text, const Pattern& pattern, const auto& replacement) {
  std::string result;
  for (const auto& [part, matched] : pattern.cut(text))
    result += matched ? replacement(part) : std::string(part);
  return result;
}

/// Spells LaTeX's fractions as `a/b` and separators of thousands as commas, and drops the powers of units.
std::string with_plain_numbers(std::string_view text) {
  static const Pattern fraction =
      Pattern::regex(R"((?:[0-9]+ ?)?\\[dt]?frac ?(?:\{-?[0-9.]+\}|[0-9])(?:\{[0-9.]+\}|[0-9]))");
  static const Pattern term = Pattern::regex(R"(\{-?[0-9.]+\}|[0-9])");
  static const Pattern unit_power = Pattern::regex(R"((?<=[a-w}])\^\{?[23]\}?|\^\{?\\circ\}?)");
  static const Pattern separator =
      Pattern::regex(R"((?<=[0-9])(?:[ \x{A0}\x{2009}\x{202F}]|\{,\}|,\\!|\\,)(?=[0-9]{3}(?![0-9/-])))");
  const std::string plain = rewritten(replace_all(text, "−", "-"), fraction, [](std::string_view match) {
    const size_t command = match.find('\\');
    const std::vector<std::string_view> terms = matches_of(term, match.substr(command));
    std::string spelled =
        fmt::format("{}{}{}/{}", trim(match.substr(0, command)), command > 0 ? " " : "", terms[0], terms[1]);
    std::erase_if(spelled, [](char c) { return c == '{' || c == '}'; });
    return spelled;
  });
  return rewritten(rewritten(plain, unit_power, [](std::string_view) { return std::string(); }), separator,
                   [](std::string_view) { return std::string(","); });
}

std::vector<long double> numbers_in(std::string_view plain) {
  // A dash after a word or a bracket is a hyphen or a subtraction.
  static const Pattern number = Pattern::regex(
      R"((?:(?<![\w)])-(?:\\?\$)?)?(?:[0-9]+ [0-9]+/[0-9]+|[0-9]{1,2}:[0-9]{2}(?![0-9])|)"
      R"((?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)(?:[eE][-+]?[0-9]+|/[0-9]+(?:\.[0-9]+)?)?))");
  std::vector<long double> numbers;
  for (const std::string_view match : matches_of(number, plain)) numbers.push_back(value_of(match));
  return numbers;
}

std::string_view after_last_equals(std::string_view text) { return text.substr(text.rfind('=') + 1); }

}  // namespace

std::optional<std::string_view> marked_result(std::string_view text) {
  if (const auto boxed = last_boxed(text)) return boxed;
  constexpr std::string_view kOpening = "<answer>", kHashes = "####";
  const size_t end = text.rfind("</answer>");
  if (const size_t start = end == kNowhere ? kNowhere : text.rfind(kOpening, end); start != kNowhere)
    return trim(text.substr(start + kOpening.size(), end - start - kOpening.size()));
  const std::string_view whole = trim(text), last_line = whole.substr(whole.rfind('\n') + 1);
  const size_t hashes = last_line.rfind(kHashes);
  return hashes == kNowhere ? std::nullopt : std::optional(trim(last_line.substr(hashes + kHashes.size())));
}

std::optional<long double> only_number(std::string_view text) {
  static const Pattern algebra = Pattern::regex(
      R"(\\(?:[dt]?frac|sqrt|pi|log|ln|sin|cos|tan|infty|pm|[lg]eq?)(?![a-z])|[√π±<>^]|\b[a-z]\s*[-+*/]\s*[0-9]|[0-9]\s*[-+*/]\s*[a-z]\b|[0-9][abinxyz]\b)");
  constexpr long double kLargestExact = 1e19L;
  const std::string plain = with_plain_numbers(after_last_equals(text));
  const std::vector<long double> numbers = numbers_in(plain);
  return numbers.size() == 1 && std::abs(numbers[0]) < kLargestExact && !algebra.occurs_in(plain)
             ? std::optional(numbers[0])
             : std::nullopt;
}

std::optional<long double> stated_number(std::string_view text) {
  static const Pattern statement =
      Pattern::regex(R"((?i:answer)[\s*]*(?:is\b[\s*]*:?|:)[\s*]*(?:[^\n(.]|\.(?!\s))*)");
  static const Pattern bold = Pattern::regex(R"(\*\*(?!(?i:step))[^*]*[^*:]\*\*(?!:))");
  const std::string plain = with_plain_numbers(text);
  const std::vector<std::string_view> statements = matches_of(statement, plain);
  if (const auto stated = numbers_in(after_last_equals(statements.empty() ? "" : statements.back()));
      !stated.empty())
    return stated[0];

  // Chat models put their result in bold, and often repeat a number of the question after it.
  const std::string_view start =
      std::string_view(plain).substr(0, plain.find('\n', plain.find_last_of("0123456789")));
  const std::string_view last_line = start.substr(start.rfind('\n') + 1);
  std::vector<long double> numbers;
  for (const std::string_view part : matches_of(bold, last_line))
    std::ranges::copy(numbers_in(part), std::back_inserter(numbers));
  if (numbers.empty()) numbers = numbers_in(last_line);
  return numbers.empty() ? std::nullopt : std::optional(numbers.back());
}

std::optional<char> picked_letter(std::string_view text) {
  // A letter that goes on as "A or B", or as the sentence "A dog is…", is not stated as the answer.
  static const Pattern stated = Pattern::regex(
      R"((?i:answer|option|choice)[\s*]*(?:(?i:is)[\s*]*:?|:)[\s*]*(?:(?i:option) )?\(?[A-J](?=[.):,*]|\s*$| (?:because|since|as)\b)(?![)*]*(?:,| or| and)\s*\(?[A-J]\b))");
  // A and I are also words, unless a mark or a verb follows them.
  static const Pattern named = Pattern::regex(
      R"((?<![\w°'’-])(?:[B-HJ](?![\w'’-])|[AI](?=[.):,*]|\s*$| (?:is|or|and)\b))|\A[\s(]*[a-j](?=[.)]?\s*\z))");
  if (const std::vector<std::string_view> statements = matches_of(stated, text); !statements.empty())
    return statements.back().back();
  std::set<char> letters;
  for (const std::string_view match : matches_of(named, text))
    letters.insert(static_cast<char>(std::toupper(match.back())));
  return letters.size() == 1 ? std::optional(*letters.begin()) : std::nullopt;
}

}  // namespace prefopt
