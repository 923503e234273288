#pragma once

#include <optional>
#include <span>

#include "base/crypto/keystream.h"
#include "base/os/files.h"
#include "model/ops/head/divergence.h"

namespace prefopt {

/// A teacher's last states for the tokens that it has scored, and its head. Together they give its whole
/// distribution, in a few kilobytes for each token. The states lie in a nameless temporary file.
class TeacherStates {
 public:
  /// `head` has all but the states. With `is_secret`, the file is encrypted with a key that is never stored.
  TeacherStates(ops::TeacherLogits head, bool is_secret);

  [[nodiscard]] int64_t width() const { return head_.weight.size(1); }
  [[nodiscard]] int64_t row_bytes() const { return width() * head_.weight.element_size(); }
  [[nodiscard]] int64_t rows() const { return rows_; }
  /// Refuses more rows than the disk has room for.
  void require_room(int64_t rows) const;
  /// Allocates uninitialised rows on the host.
  [[nodiscard]] at::Tensor new_rows(int64_t count, bool is_pinned = false) const;
  /// Adds contiguous rows that are on the host, which it may overwrite.
  void append(const at::Tensor& states);
  /// Drops the rows from `count` on.
  void truncate(int64_t count) { rows_ = count; }
  /// Copies the head's weight, so that the teacher's other weights can be freed.
  void copy_head() { head_.weight = head_.weight.clone(); }

  /// Copies `count` rows from `first` on into the host's memory.
  void copy_rows(int64_t first, int64_t count, void* into) const;
  /// The head with those rows on its device, and then zeros up to `count` rows.
  [[nodiscard]] ops::TeacherLogits read(std::span<const int64_t> rows, int64_t count) const;

 private:
  /// Encrypts or decrypts `count` rows in place, of which the first is number `first`.
  void flip(std::byte* bytes, int64_t first, int64_t count) const;

  ops::TeacherLogits head_;
  std::optional<Keystream::Key> key_;
  File file_ = File::temporary();
  int64_t rows_ = 0;
};

}  // namespace prefopt
