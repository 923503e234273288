#pragma once

#include "data/example.h"
#include "model/teacher_states.h"
#include "train/dist/group.h"

namespace prefopt {

/// The teacher's states beside a run's checkpoints, so that a resumed run need not compute them again. Each
/// batch has one file, named by a digest of its tokens. The file holds the examples' states in order, and
/// then their checksum. A file that is missing or damaged only costs the time of its batch.
class TeacherArchive {
 public:
  /// `reserve` is the disk space that the run's checkpoints and its result need. Only a run that `resumes`
  /// reads the folder, since its checkpoint has shown that the teacher is the same.
  TeacherArchive(fs::path folder, int64_t reserve, bool resumes, TeacherStates& states, Group& group)
      : folder_(std::move(folder)), reserve_(reserve), resumes_(resumes), states_(states), group_(group) {}

  /// Leaves room on the disk for this many temporary files to grow to `rows` rows, as they may lie there too.
  void expect(int64_t rows, int copies) {
    expected_rows_ = rows;
    copies_ = copies;
  }
  /// Appends a batch's saved states, and sets its Example::teacher_row. Returns false and appends nothing
  /// unless every rank can read them. It is a collective.
  bool restore(const Batch& batch);
  /// Lists a batch that the teacher has scored, for the next save().
  void add(const Batch& batch) { batches_.push_back(batch); }
  /// The number of batches that this process has listed.
  [[nodiscard]] int64_t count() const { return std::ssize(batches_); }
  [[nodiscard]] bool has_unsaved() const { return saved_ < batches_.size() && !has_failed_; }
  /// Writes the listed batches. A failure is only a warning, and ends the saving. It is a collective.
  void save();

 private:
  [[nodiscard]] fs::path path_of(const Batch& batch) const;
  bool read(const Batch& batch);
  void write(const Batch& batch) const;
  void write_unsaved() const;

  fs::path folder_;
  int64_t reserve_;
  int64_t expected_rows_ = 0;
  int copies_ = 0;
  bool resumes_;
  TeacherStates& states_;
  Group& group_;
  std::vector<Batch> batches_;
  size_t saved_ = 0;
  bool has_failed_ = false;
};

}  // namespace prefopt
