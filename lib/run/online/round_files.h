#pragma once

#include "data/dataset/online_prompts.h"
#include "data/generation.h"

namespace prefopt {

/// One prompt's samples in a round.
struct RoundEntry {
  std::vector<Generation> answers;  ///< in the order of sampling; empty until they are sampled
  std::vector<double> scores;       ///< empty until they are judged

  [[nodiscard]] bool is_tied() const { return std::ranges::min(scores) == std::ranges::max(scores); }

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RoundEntry, answers, scores)
};
/// An entry for each prompt.
using Round = std::vector<RoundEntry>;

/// A round's file in `rounds/`, which only the first rank touches. Each line of `NN.jsonl` is a ranked list,
/// with the token ids in `sampled`. Until the round is judged, the lines are in `NN.unjudged`.
class RoundFile {
 public:
  /// `judge` identifies the judge. An unfinished round's scores from any other judge are ignored.
  RoundFile(const fs::path& run, int64_t number, std::span<const OnlinePrompt> prompts, std::string judge);

  [[nodiscard]] bool is_finished() const { return fs::exists(path_); }
  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] const fs::path& unjudged_path() const { return unjudged_; }

  /// Reads the round. Refuses a finished file that is damaged, but takes an unfinished one's intact lines.
  [[nodiscard]] Round read() const;
  /// Adds the entries of these prompts to the unfinished file.
  void append(const Round& round, std::span<const size_t> prompts) const;
  /// Replaces the unfinished file.
  void save_unfinished(const Round& round) const;
  /// Marks a finished round as unjudged if all its answers tie. Returns whether it did.
  [[nodiscard]] bool reopen_if_tied() const;
  void finish(const Round& round) const;

 private:
  [[nodiscard]] std::string line_of(const Round& round, size_t prompt) const;
  [[nodiscard]] std::string lines_of(const Round& round) const;
  void read_line(const Json& line, Round& round) const;

  fs::path path_;
  fs::path unjudged_;
  std::span<const OnlinePrompt> prompts_;
  std::string judge_;
};

}  // namespace prefopt
