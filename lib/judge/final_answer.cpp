#include "judge/final_answer.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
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

std::vector<long double> numbers_in(std::string_view text) {
  // A dash after a word or a bracket is a hyphen or a subtraction.
  static const Pattern number = Pattern::regex(
      R"((?:(?<![\w)])-(?:\\?\$)?)?(?:\\[dt]?frac\{-?[0-9.]+\}\{[0-9.]+\}|)"
      R"((?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)(?:[eE][-+]?[0-9]+|/[0-9]+)?))");
  std::string plain(text);
  for (const auto& [from, to] :
       {std::pair{"−", "-"}, {"\u202F", ","}, {"\u2009", ","}, {"{,}", ","}, {",\\!", ","}, {"\\,", ","}})
    plain = replace_all(plain, from, to);
  std::vector<long double> numbers;
  for (const std::string_view match : matches_of(number, plain)) {
    std::string spelled = replace_all(match, "}{", "/");
    std::erase_if(spelled, [](char c) { return std::string_view("0123456789.+-eE/").find(c) == kNowhere; });
    char* rest = nullptr;
    const long double value = std::strtold(spelled.c_str() + (spelled.starts_with("--") ? 2 : 0), &rest);
    numbers.push_back(*rest == '/' ? value / std::strtold(rest + 1, nullptr) : value);
  }
  return numbers;
}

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
  static const Pattern symbol = Pattern::regex(R"(\\(?:sqrt|pi|log|ln|sin|cos|tan|infty|pm)(?![a-z])|[√π±])");
  const std::vector<long double> numbers = numbers_in(text);
  return numbers.size() == 1 && !symbol.occurs_in(text) ? std::optional(numbers[0]) : std::nullopt;
}

std::optional<long double> last_number_in(std::string_view text) {
  // Chat models put their result in bold, and often repeat a number of the question after it.
  static const Pattern bold = Pattern::regex(R"(\*\*(?!(?i:step))[^*]*[^*:]\*\*(?!:))");
  const std::string_view whole = trim(text);
  std::vector<long double> numbers;
  for (const std::string_view part : matches_of(bold, whole.substr(whole.rfind('\n') + 1)))
    std::ranges::copy(numbers_in(part), std::back_inserter(numbers));
  if (numbers.empty()) numbers = numbers_in(text);
  return numbers.empty() ? std::nullopt : std::optional(numbers.back());
}

std::optional<char> picked_letter(std::string_view text) {
  // A letter that goes on as "A or B", or as the sentence "A dog is…", picks nothing.
  static const Pattern stated = Pattern::regex(
      R"((?i:answer|option|choice)[\s*]*(?:(?i:is)[\s*]*:?|:)[\s*]*(?:(?i:option) )?\(?[A-Z](?=[.):,*]|\s*$| (?:because|since|as)\b)(?![)*]*(?:,| or| and)\s*\(?[A-Z]\b))");
  static const Pattern leading = Pattern::regex(
      R"(\A[\s*]*\(?(?:[A-Z](?=[.):*]|\s*$)(?![)*]*(?:,| or| and)\s*\(?[A-Z]\b)|[a-z](?=[.)]?\s*\z)))");
  static const Pattern listed = Pattern::regex(R"(\n[\s*]*\(?[A-Z](?:[.):]|$))");
  std::vector<std::string_view> matches = matches_of(stated, text);
  // A text that lists several options has not picked its first.
  if (matches.empty() && !listed.occurs_in(trim(text))) matches = matches_of(leading, text);
  return matches.empty() ? std::nullopt
                         : std::optional(static_cast<char>(std::toupper(matches.back().back())));
}

}  // namespace prefopt
