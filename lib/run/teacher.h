#pragma once

#include <functional>
#include <optional>

#include "data/batch/sampler.h"
#include "model/decoder.h"
#include "run/checkpoint/teacher_archive.h"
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

  /// Scores a batch. `pause` is called after each micro-batch.
  void score(BatchView examples, const std::function<void()>& pause = {});

  /// Cuts examples into the batches of score_ahead().
  [[nodiscard]] std::vector<Batch> batches_of(BatchView examples) const;
  /// The batches of the held-out examples, and of the sampler's steps after `done`, up to `last`. They are
  /// some of a whole run's batches, so that a resumed run gets the same bits.
  [[nodiscard]] std::vector<Batch> batches_after(int64_t done, int64_t last, StepSampler& sampler,
                                                 Dataset& data) const;
  /// Scores batches of `data`, except those that the archive has. `archive` may be null.
  void score_ahead(const Dataset& data, std::span<const Batch> batches, TeacherArchive* archive = nullptr,
                   const std::function<void()>& pause = {});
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
