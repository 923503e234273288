#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace prefopt {

using Extents = std::vector<int64_t>;

/// A block of a row-major tensor: where it starts and how far it reaches in each dimension.
struct Box {
  Extents offsets;
  Extents sizes;

  [[nodiscard]] bool is_empty() const;
  /// The box as slices, such as "[0:4, 8:12]".
  [[nodiscard]] std::string describe() const;
};

/// The longest contiguous runs that a non-empty box occupies in its tensor.
///
/// The box and the tensor are both row-major, so they order the box's elements alike. So the box's elements
/// within any range of the tensor are one range of the box's own storage, however short the runs are.
class Runs {
 public:
  Runs(const Box& box, const Extents& shape);

  /// The length of each run, in elements.
  [[nodiscard]] int64_t length() const { return length_; }
  /// The number of the box's elements that come before the tensor's element `flat`.
  [[nodiscard]] int64_t count_before(int64_t flat) const;

  /// Calls `visit(flat, count)` for each run, or part of one, among the box's elements `[first, last)`.
  template <class Visit>
  void for_each(int64_t first, int64_t last, Visit visit) const {
    for (int64_t done = first; done < last;) {
      // The runs along the innermost axis are evenly spaced, so start_of() is called once for all of them.
      const int64_t run = done / length_;
      int64_t start = start_of(run);
      int64_t skipped = done % length_;
      for (int64_t left = axes_[0].size - run % axes_[0].size; left > 0 && done < last; --left) {
        const int64_t count = std::min(length_ - skipped, last - done);
        visit(start + skipped, count);
        done += count;
        start += axes_[0].stride;
        skipped = 0;
      }
    }
  }

 private:
  struct Axis {
    int64_t size;
    int64_t stride;  ///< in elements of the whole tensor
  };

  [[nodiscard]] int64_t start_of(int64_t run) const;

  int64_t first_ = 0;
  int64_t length_ = 1;
  std::vector<Axis> axes_;  ///< the axes that number the runs, innermost first; at least one
};

/// The gaps and overlaps of a tensor's boxes.
struct Coverage {
  std::optional<Box> gap;  ///< the first block that no box holds
  bool overlaps = false;   ///< whether boxes overlap; reliable only if there is no gap
};

/// Finds gaps and overlaps among boxes. Refuses boxes that cut the tensor into too many cells to examine.
Coverage examine_coverage(std::span<const Box> boxes, const Extents& shape);

}  // namespace prefopt
