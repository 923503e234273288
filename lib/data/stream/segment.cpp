#include "data/stream/segment.h"

#include <algorithm>
#include <numeric>

namespace prefopt {

int64_t Sequence::prefix_length() const {
  int64_t count = 0;
  for (const TokenRange& range : prefix) count += range.length;
  return count;
}

std::vector<int64_t> Sequence::key_tokens(int64_t first) const {
  std::vector<int64_t> tokens;
  const auto add = [&](const TokenRange& range) {
    for (int64_t index = first; index < range.length; ++index) tokens.push_back(range.begin + index);
    first = std::max<int64_t>(first - range.length, 0);
  };
  std::ranges::for_each(prefix, add);
  add({begin, length});
  return tokens;
}

std::vector<Sequence> sequences_of(std::span<const Segment> segments) {
  std::vector<Sequence> sequences;
  std::vector<size_t> owners;  // the sequence of each segment
  for (const Segment& segment : segments) {
    if (segment.parent == Segment::kNoParent) {
      sequences.push_back({segment.begin, 0});
    } else if (segment.parent != std::ssize(owners) - 1) {
      const Segment& parent = segments[segment.parent];
      const Sequence& above = sequences[owners[segment.parent]];
      Sequence branch{segment.begin, 0, above.prefix};
      if (const int64_t length = parent.begin + parent.length - above.begin; length > 0)
        branch.prefix.push_back({above.begin, length});
      sequences.push_back(std::move(branch));
    }
    sequences.back().length += segment.length;
    owners.push_back(sequences.size() - 1);
  }
  std::erase_if(sequences, [](const Sequence& sequence) { return sequence.length == 0; });
  return sequences;
}

std::vector<int64_t> previous_tokens(std::span<const Sequence> sequences) {
  std::vector<int64_t> previous(sequences.empty() ? 0 : sequences.back().begin + sequences.back().length);
  std::iota(previous.begin(), previous.end(), int64_t{-1});
  for (const auto& [begin, length, prefix] : sequences)
    previous[begin] = prefix.empty() ? std::ssize(previous) : prefix.back().begin + prefix.back().length - 1;
  return previous;
}

}  // namespace prefopt
