#include "batch/segment.h"

#include <algorithm>

namespace prefopt {
namespace {

std::vector<TokenRange> ancestors_of(const Segment& segment, std::span<const Segment> segments) {
  std::vector<TokenRange> ranges;
  for (int64_t index = segment.parent; index != Segment::kNoParent; index = segments[index].parent) {
    if (segments[index].length > 0) ranges.push_back({segments[index].begin, segments[index].length});
  }
  std::ranges::reverse(ranges);
  return ranges;
}

}  // namespace

int64_t Sequence::prefix_length() const {
  int64_t count = 0;
  for (const TokenRange& range : prefix) count += range.length;
  return count;
}

std::vector<int64_t> Sequence::key_tokens() const {
  std::vector<int64_t> tokens;
  const auto add = [&](const TokenRange& range) {
    for (int64_t index = 0; index < range.length; ++index) tokens.push_back(range.begin + index);
  };
  std::ranges::for_each(prefix, add);
  add({begin, length});
  return tokens;
}

std::vector<Sequence> sequences_of(std::span<const Segment> segments) {
  std::vector<Sequence> sequences;
  for (int64_t index = 0; const Segment& segment : segments) {
    if (index == 0 || segment.parent != index - 1)
      sequences.push_back({segment.begin, 0, ancestors_of(segment, segments)});
    sequences.back().length += segment.length;
    ++index;
  }
  std::erase_if(sequences, [](const Sequence& sequence) { return sequence.length == 0; });
  return sequences;
}

}  // namespace prefopt
