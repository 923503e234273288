#pragma once

#include "run/inputs/inputs.h"
#include "run/online/round_files.h"
#include "train/step_source.h"

namespace prefopt {

/// Samples the policy's answers to a run's prompts, and has the judge score them. All progress is kept in the
/// rounds' files, so a resumed run repeats none of it. A method that takes a Policy is a collective.
class RoundSampler {
 public:
  /// `decoding_bytes` is the memory that decoding may take.
  RoundSampler(const Config& config, Inputs& inputs, fs::path run, int64_t decoding_bytes)
      : config_(config), inputs_(inputs), run_(std::move(run)), decoding_bytes_(decoding_bytes) {}

  [[nodiscard]] RoundFile file_of(int64_t number) const;
  /// Reopens a finished round in which all answers tie, since the judge may have been fixed.
  void reopen_if_tied(int64_t number) const;
  /// Returns a round's answers with their scores. Samples and judges any that its file lacks.
  [[nodiscard]] Round collect(int64_t number, const Policy& policy) const;
  /// Returns a round's mean score. A relative judge's scores always average 0.5, so for such a judge it
  /// returns the win rate against the first round.
  [[nodiscard]] double score_of(int64_t number, const Round& round, const Policy& policy) const;

 private:
  using Groups = std::vector<AnswerGroup>;

  void sample(int64_t number, const Policy& policy, Round& round) const;
  void judge(const RoundFile& file, const Policy& policy, Round& round) const;
  /// Scores the groups from `gather` on the first rank, while the others wait. Passes them to `keep`, even if
  /// the judge fails or the run is asked to stop.
  void judge_groups(const Policy& policy, const std::function<Groups()>& gather,
                    const std::function<void(Groups&)>& keep) const;

  const Config& config_;
  Inputs& inputs_;
  fs::path run_;
  int64_t decoding_bytes_;
};

}  // namespace prefopt
