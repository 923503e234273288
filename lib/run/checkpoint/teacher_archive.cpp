#include "run/checkpoint/teacher_archive.h"

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "base/crypto/hash.h"
#include "base/error.h"
#include "base/quantities.h"
#include "base/stopwatch.h"
#include "train/score_cache.h"

namespace prefopt {

fs::path TeacherArchive::path_of(const Batch& batch) const {
  return folder_ / (score_cache_key("teacher 1", {&batch, 1}) + ".states");
}

bool TeacherArchive::read(const Batch& batch) {
  try {
    File file(path_of(batch), File::Mode::read);
    Digest checksum;
    int64_t offset = 0;
    for (Example* example : batch) {
      const at::Tensor rows = states_.new_rows(scored_tokens(example->answers));
      const auto bytes = static_cast<int64_t>(rows.nbytes());
      file.read_at(std::exchange(offset, offset + bytes), rows.data_ptr(), bytes);
      checksum.add_bytes({static_cast<const char*>(rows.data_ptr()), rows.nbytes()});
      example->teacher_row = states_.rows();
      states_.append(rows);
    }
    std::string stated(Digest::kDigits, '\0');
    file.read_at(offset, stated.data(), std::ssize(stated));
    return stated == checksum.hex();
  } catch (const InputError&) {
    return false;
  }
}

bool TeacherArchive::restore(const Batch& batch) {
  if (!resumes_) return false;
  const int64_t before = states_.rows();
  const int missing = read(batch) ? 0 : 1;
  group_.barrier_without_timeout();  // for a rank with a slower disk
  if (std::ranges::max(group_.all_gather(missing)) == 0) return true;
  states_.truncate(before);
  return false;
}

void TeacherArchive::write(const Batch& batch) const {
  const auto fill = [&](File& file) {
    Digest checksum;
    std::string bytes;
    for (const Example* example : batch) {
      const int64_t count = scored_tokens(example->answers);
      bytes.resize(count * states_.row_bytes());
      states_.copy_rows(example->teacher_row, count, bytes.data());
      checksum.add_bytes(bytes);
      file.write(bytes);
    }
    file.write(checksum.hex());
  };
  write_file_atomically(path_of(batch), fill, Readers::owner);
}

void TeacherArchive::write_unsaved() const {
  // A scheduler kills a job some minutes after it has asked it to stop.
  constexpr double kMostSecondsAfterStop = 60;
  fs::create_directories(folder_);
  const int64_t needed = reserve_ + copies_ * (expected_rows_ - states_.rows()) * states_.row_bytes();
  Stopwatch since_stop;
  for (const Batch& batch : std::span(batches_).subspan(saved_)) {
    if (!stop_requested()) since_stop = {};
    if (since_stop.seconds() > kMostSecondsAfterStop) return;
    if (static_cast<int64_t>(fs::space(folder_).available) - scored_tokens(batch) * states_.row_bytes() <
        needed)
      throw RunError("the run may need {} of the disk for other files", format_bytes(needed));
    write(batch);
  }
}

void TeacherArchive::save() {
  const Waiting waiting("saving the teacher's states");
  try {
    if (group_.leads()) write_unsaved();
  } catch (const std::runtime_error& error) {
    has_failed_ = true;
    warn(fmt::format("some of the teacher's states are not saved ({}), so a resumed run computes those again",
                     error.what()));
  }
  group_.barrier_without_timeout();
  has_failed_ = group_.broadcast(has_failed_);
  saved_ = batches_.size();
}

}  // namespace prefopt
