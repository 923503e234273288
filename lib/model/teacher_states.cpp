#include "model/teacher_states.h"

#include <ATen/ops/empty.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/quantities.h"
#include "model/device/profile.h"

namespace prefopt {

TeacherStates::TeacherStates(ops::TeacherLogits head, bool is_secret) : head_(std::move(head)) {
  if (is_secret) key_ = Keystream::secret_key();
}

void TeacherStates::require_room(int64_t rows) const {
  const fs::path folder = temporary_folder();
  const auto available = static_cast<int64_t>(fs::space(folder).available);
  if (rows * row_bytes() <= available) return;
  throw InputError(
      "the teacher's states take {}, and {} has {} free; set TMPDIR to a folder with more room, or train on "
      "fewer rows",
      format_bytes(rows * row_bytes()), folder.string(), format_bytes(available));
}

void TeacherStates::flip(std::byte* bytes, int64_t first, int64_t count) const {
  if (!key_) return;
  std::vector<uint64_t> words(divide_up(row_bytes(), sizeof(uint64_t)));
  for (int64_t row = first; row < first + count; ++row) {
    Keystream{*key_, static_cast<uint64_t>(row)}.fill(0, words);
    for (const std::byte mask : std::as_bytes(std::span(words)).first(row_bytes())) *bytes++ ^= mask;
  }
}

at::Tensor TeacherStates::new_rows(int64_t count, bool is_pinned) const {
  return at::empty({count, width()}, head_.weight.options().device(at::kCPU).pinned_memory(is_pinned));
}

void TeacherStates::copy_rows(int64_t first, int64_t count, void* into) const {
  TORCH_CHECK(first + count <= rows_, "the teacher has not scored this token");
  file_.read_at(first * row_bytes(), into, count * row_bytes());
  flip(static_cast<std::byte*>(into), first, count);
}

void TeacherStates::append(const at::Tensor& states) {
  flip(static_cast<std::byte*>(states.data_ptr()), rows_, states.size(0));
  file_.write_at(rows_ * row_bytes(), {static_cast<const char*>(states.data_ptr()), states.nbytes()});
  rows_ += states.size(0);
}

ops::TeacherLogits TeacherStates::read(std::span<const int64_t> rows, int64_t count) const {
  const TimedOp timed("the teacher's states");
  const at::Tensor& weight = head_.weight;
  const at::Tensor states = new_rows(count, weight.is_cuda());
  auto* next = static_cast<std::byte*>(states.data_ptr());
  for (std::span left = rows; !left.empty();) {
    int64_t run = 1;
    while (run < std::ssize(left) && left[run] == left[0] + run) ++run;
    copy_rows(left[0], run, next);
    next += run * row_bytes();
    left = left.subspan(run);
  }
  states.slice(0, std::ssize(rows)).zero_();
  return {states.to(weight.device(), true), weight, head_.cap, head_.beta};
}

}  // namespace prefopt
