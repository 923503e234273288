#include "report/metrics/answer_metrics.h"

#include <set>

#include "base/arithmetic.h"

namespace prefopt {
namespace {

constexpr int64_t kGram = 4;

double repetition_of(TokenSpan tokens) {
  const int64_t count = std::ssize(tokens) - kGram + 1;
  std::set<std::array<Token, kGram>> distinct;
  for (int64_t first = 0; first < count; ++first)
    distinct.insert({tokens[first], tokens[first + 1], tokens[first + 2], tokens[first + 3]});
  return count > 0 ? 1 - ratio(std::ssize(distinct), count) : 0;
}

}  // namespace

AnswerFigures summarize_answers(std::span<const Generation> answers) {
  int64_t tokens = 0;
  int64_t stopped = 0;
  int64_t most_alike = 0;
  double repetition = 0;
  std::map<Tokens, int64_t> openings;
  for (const Generation& made : answers) {
    tokens += std::ssize(made.tokens);
    stopped += made.has_stopped ? 1 : 0;
    repetition += repetition_of(made.tokens);
    const Tokens opening(made.tokens.begin(), made.tokens.begin() + std::min(kGram, std::ssize(made.tokens)));
    most_alike = std::max(most_alike, ++openings[opening]);
  }
  const int64_t count = std::ssize(answers);
  return {ratio(tokens, count), ratio(stopped, count), repetition / static_cast<double>(count),
          ratio(most_alike, count)};
}

FactList describe_answers(const Json& metrics) {
  if (!metrics.contains("length")) return {};
  const auto value = [&](const char* name) { return member_or<double>(metrics, name, NAN); };
  FactList facts{{"tokens in an answer", fmt::format("{:.1f}", value("length"))},
                 {"answers that stop", percent(value("stop_share"))},
                 {"repeated 4-grams", percent(value("repetition"))},
                 {"answers that begin alike", percent(value("same_opening"))}};
  if (metrics.contains("score")) {
    facts.emplace_back("the judge's score", fmt::format("{:.3g} ({:.3g} to {:.3g})", value("score"),
                                                        value("score_low"), value("score_high")));
  }
  return facts;
}

}  // namespace prefopt
