#pragma once

#include <optional>

#include "data/batch/sampler.h"
#include "model/decoder.h"
#include "run/inputs/inputs.h"
#include "train/dist/group.h"

namespace prefopt {

/// The teacher of a run. It scores examples, which sets their Example::teacher_row, and keeps the states that
/// the student's head needs. Every rank keeps all of them, so the methods that score are collectives.
class Teacher {
 public:
  /// `limits` are those of the student's micro-batches.
  Teacher(const Config& config, const Inputs& inputs, Decoder decoder, const BatchSize& limits, Group& group);

  /// The tokens of the teacher's micro-batch. It keeps no activations, so it has room to run a long system
  /// prompt seldom.
  static int64_t micro_batch_tokens(int64_t of_student, int64_t system_tokens);

  [[nodiscard]] TeacherStates& states() { return states_; }
  /// The number of ids that the teacher can read.
  [[nodiscard]] int64_t vocabulary() const { return vocabulary_; }

  void score(BatchView examples);
  /// Scores the held-out examples, and those of the sampler's steps after `done`, up to `last`. An example's
  /// states do not depend on `done`. `sampler` may be null.
  void score_ahead(Dataset& data, StepSampler* sampler, int64_t done = 0, int64_t last = 0);
  /// Frees all the teacher's weights but its head's. Nothing can be scored afterwards.
  void release();

 private:
  /// The states of each scored token of a micro-batch, on the host.
  [[nodiscard]] at::Tensor states_of(BatchView batch) const;

  std::optional<Decoder> decoder_;
  int64_t vocabulary_;
  const TeacherPrompt& prompt_;
  Collator collator_;
  Group& group_;
  TeacherStates states_;
};

}  // namespace prefopt
