#include "data/stream/shape.h"

#include <array>
#include <limits>

#include "base/arithmetic.h"

namespace prefopt {
namespace {

/// The multiple that length buckets are rounded to. It suits a GPU's GEMMs and keeps the search small.
constexpr int64_t kLengthMultiple = 8;

constexpr std::array kSizes{&Shape::tokens,    &Shape::scored,          &Shape::keys,
                            &Shape::sequences, &Shape::longest_queries, &Shape::longest_keys,
                            &Shape::examples,  &Shape::answers,         &Shape::terms,
                            &Shape::trunks,    &Shape::trunk_keys,      &Shape::longest_trunk};

int64_t rounded(int64_t tokens) { return round_up(tokens, kLengthMultiple); }

void grow(Shape& shape, const Shape& other) {
  for (const auto size : kSizes) shape.*size = std::max(shape.*size, other.*size);
}

/// The streams whose lengths round to one value.
struct Group {
  int64_t tokens;
  int64_t scored;
  size_t end;  ///< the number of streams in this group and the shorter ones
};

}  // namespace

Shape enclosing(std::span<const Shape> streams) {
  Shape bucket;
  for (const Shape& stream : streams) grow(bucket, stream);
  bucket.tokens = rounded(bucket.tokens);
  grow(bucket, Shape().padded_to(bucket));  // A graph is warmed up on padding alone.
  for (const Shape& stream : streams) grow(bucket, stream.padded_to(bucket));
  return bucket;
}

void Shape::add_sequence(int64_t queries, int64_t its_keys) {
  tokens += queries;
  keys += its_keys;
  ++sequences;
  longest_queries = std::max(longest_queries, queries);
  longest_keys = std::max(longest_keys, its_keys);
}

Shape Shape::padded_to(const Shape& target) const {
  Shape padded = *this;
  while (padded.tokens < target.tokens) {
    const int64_t length = std::min(target.tokens - padded.tokens, target.longest_queries);
    padded.add_sequence(length, length);
  }
  return padded;
}

bool Shape::holds(const Shape& bare) const {
  const Shape padded = bare.padded_to(*this);
  return std::ranges::all_of(kSizes, [&](const auto size) { return padded.*size <= this->*size; });
}

std::vector<Shape> fit_length_buckets(std::vector<Shape> streams, double head_cost) {
  std::ranges::sort(streams);
  std::vector<Group> groups{{0, 0, 0}};
  for (const Shape& stream : streams) {
    if (groups.back().tokens != rounded(stream.tokens))
      groups.push_back({rounded(stream.tokens), 0, groups.back().end});
    groups.back().scored = std::max(groups.back().scored, stream.scored);
    ++groups.back().end;
  }

  // best[r][g] is the cheapest way to hold the groups up to g in r buckets at most, with its last cut.
  struct Choice {
    double cost = std::numeric_limits<double>::infinity();
    size_t after = 0;
  };
  std::vector<std::vector<Choice>> best(kMostBuckets + 1, std::vector<Choice>(groups.size()));
  for (auto& choices : best) choices[0].cost = 0;
  for (size_t count = 1; count <= kMostBuckets; ++count) {
    for (size_t last = 1; last < groups.size(); ++last) {
      int64_t scored = 0;
      for (size_t after = last; after-- > 0;) {
        scored = std::max(scored, groups[after + 1].scored);
        const double each =
            static_cast<double>(groups[last].tokens) + head_cost * static_cast<double>(scored);
        const double cost =
            best[count - 1][after].cost + each * static_cast<double>(groups[last].end - groups[after].end);
        if (cost < best[count][last].cost) best[count][last] = {cost, after};
      }
    }
  }

  std::vector<Shape> buckets;
  for (size_t last = groups.size() - 1, count = kMostBuckets; last > 0; last = best[count--][last].after) {
    const size_t begin = groups[best[count][last].after].end;
    buckets.insert(buckets.begin(), enclosing(std::span(streams).subspan(begin, groups[last].end - begin)));
  }
  return buckets;
}

Padding choose_padding(const TrainingConfig& training) {
  return training.padding.value_or(training.compile_model ? Padding::bucket : Padding::none);
}

}  // namespace prefopt
