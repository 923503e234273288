#pragma once

#include "data/generation.h"
#include "data/rows/prompt_row.h"

namespace prefopt {

inline constexpr std::string_view kComparisonSignature =
    "<!doctype html>\n<!-- A comparison by prefopt. -->\n";
inline constexpr std::string_view kAnswersSignature = "{\"pair\":";

/// Two models' answers to the same prompts, for `prefopt compare`.
struct Comparison {
  struct Side {
    std::string model;
    std::vector<Generation> answers{};  ///< each prompt's samples in turn
  };

  /// Each model's figures under `a` and `b`, and the KL. B's win rates are added once all pairs are judged.
  [[nodiscard]] Json summary() const;
  /// The summary as text for the terminal.
  [[nodiscard]] std::string describe() const;
  /// An HTML page with the summary, and the answers side by side.
  [[nodiscard]] std::string page() const;
  /// A line of JSON for each pair of answers.
  [[nodiscard]] std::string lines() const;

  std::span<const PromptRow> prompts;
  std::array<Side, 2> sides;
  /// The log-prob under B minus that under A, for one sample of B per prompt. Empty if A cannot score it.
  std::vector<double> log_ratios{};
  int64_t scored_tokens = 0;
  /// For each pair of answers, the judge's scores of A's and B's; empty for a pair that is not judged.
  std::vector<std::vector<double>> scores{};
  std::string method{};  ///< sentences on the decoding and the judge
  bool has_relative_scores = false;
  int64_t declined = 0;  ///< the pairs for which the judge gave no verdict, which the figures leave out
};

}  // namespace prefopt
