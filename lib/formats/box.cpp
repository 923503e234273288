#include "formats/box.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace prefopt {
namespace {

/// Cuts a tensor at the boxes' edges, one dimension after the other, and checks which boxes hold each cell.
struct Sweep {
  static constexpr int64_t kMostVisits = 20'000'000;

  void run(std::vector<const Box*> boxes, size_t dimension) {
    visits += std::ssize(boxes);
    if (visits > kMostVisits)
      throw InputError("its pieces are too many, or overlap in too many ways, to check");
    if (boxes.empty()) coverage.gap = cell;
    if (boxes.empty() || dimension == shape.size()) {
      coverage.overlaps |= boxes.size() > 1;
      return;
    }
    const auto begin_of = [=](const Box* box) { return box->offsets[dimension]; };
    const auto end_of = [=](const Box* box) { return box->offsets[dimension] + box->sizes[dimension]; };
    std::ranges::sort(boxes, {}, begin_of);
    std::vector<const Box*> open;
    auto next = boxes.begin();
    for (int64_t begin = 0; begin < shape[dimension] && !coverage.gap;) {
      for (; next != boxes.end() && begin_of(*next) == begin; ++next) open.push_back(*next);
      int64_t end = next == boxes.end() ? shape[dimension] : begin_of(*next);
      for (const Box* box : open) end = std::min(end, end_of(box));
      cell.offsets[dimension] = begin;
      cell.sizes[dimension] = end - begin;
      run(open, dimension + 1);
      std::erase_if(open, [&](const Box* box) { return end_of(box) == end; });
      begin = end;
    }
    cell.offsets[dimension] = 0;
    cell.sizes[dimension] = shape[dimension];
  }

  const Extents& shape;
  Box cell{Extents(shape.size()), shape};
  Coverage coverage{};
  int64_t visits = 0;
};

}  // namespace

bool Box::is_empty() const { return std::ranges::count(sizes, 0) > 0; }

std::string Box::describe() const {
  std::vector<std::string> ranges;
  for (size_t dimension = 0; dimension < sizes.size(); ++dimension)
    ranges.push_back(fmt::format("{}:{}", offsets[dimension], offsets[dimension] + sizes[dimension]));
  return fmt::format("[{}]", fmt::join(ranges, ", "));
}

Runs::Runs(const Box& box, const Extents& shape) {
  int64_t stride = 1;
  bool in_run = true;  // up to and including the last dimension in which the box is narrower than the tensor
  for (size_t dimension = shape.size(); dimension-- > 0;) {
    const int64_t size = box.sizes[dimension];
    first_ += box.offsets[dimension] * stride;
    if (in_run) {
      length_ *= size;
      in_run = size == shape[dimension];
    } else if (size > 1) {
      axes_.push_back({size, stride});
    }
    stride *= shape[dimension];
  }
  if (axes_.empty()) axes_.push_back({1, stride});
}

int64_t Runs::start_of(int64_t run) const {
  int64_t start = first_;
  for (const auto& [size, stride] : axes_) {
    start += run % size * stride;
    run /= size;
  }
  return start;
}

int64_t Runs::count_before(int64_t flat) const {
  // The last run that starts at or before `flat`, found from the outermost axis in.
  int64_t left = std::max<int64_t>(flat - first_, 0);
  int64_t run = 0;
  for (const Axis& axis : std::views::reverse(axes_)) {
    const int64_t index = std::min(left / axis.stride, axis.size - 1);
    run = run * axis.size + index;
    left -= index * axis.stride;
  }
  return run * length_ + std::min(left, length_);
}

Coverage examine_coverage(std::span<const Box> boxes, const Extents& shape) {
  Sweep sweep{shape};
  if (sweep.cell.is_empty()) return {};
  std::vector<const Box*> filled;
  for (const Box& box : boxes) {
    if (!box.is_empty()) filled.push_back(&box);
  }
  sweep.run(std::move(filled), 0);
  return sweep.coverage;
}

}  // namespace prefopt
