#include "data/shape.h"

#include <array>
#include <limits>
#include <map>

#include "base/arithmetic.h"

namespace prefopt {
namespace {

/// Rungs are multiples of this, which suits a GPU's GEMMs and keeps the search small.
constexpr int64_t kGrain = 8;

constexpr std::array kSizes{&Shape::rows,         &Shape::scored,       &Shape::keys,    &Shape::sequences,
                            &Shape::longest_rows, &Shape::longest_keys, &Shape::examples};

int64_t rounded(int64_t rows) { return round_up(rows, kGrain); }

void grow(Shape& shape, const Shape& other) {
  for (const auto size : kSizes) shape.*size = std::max(shape.*size, other.*size);
}

/// The streams whose lengths round to one value.
struct Group {
  int64_t rows;
  int64_t scored;
  size_t end;  ///< how many streams lie in it and in the shorter groups
};

}  // namespace

Shape enclosing(std::span<const Shape> streams) {
  Shape rung;
  for (const Shape& stream : streams) grow(rung, stream);
  rung.rows = rounded(rung.rows);
  grow(rung, Shape().padded_to(rung));  // A plan is warmed up on padding alone.
  for (const Shape& stream : streams) grow(rung, stream.padded_to(rung));
  return rung;
}

void Shape::add_sequence(int64_t its_rows, int64_t its_keys) {
  rows += its_rows;
  keys += its_keys;
  ++sequences;
  longest_rows = std::max(longest_rows, its_rows);
  longest_keys = std::max(longest_keys, its_keys);
}

Shape Shape::padded_to(const Shape& target) const {
  Shape padded = *this;
  while (padded.rows < target.rows) {
    const int64_t length = std::min(target.rows - padded.rows, target.longest_rows);
    padded.add_sequence(length, length);
  }
  return padded;
}

bool Shape::holds(const Shape& bare) const {
  const Shape padded = bare.padded_to(*this);
  return std::ranges::all_of(kSizes, [&](const auto size) { return padded.*size <= this->*size; });
}

std::vector<Shape> fit_ladder(std::vector<Shape> streams, double head_cost) {
  std::ranges::sort(streams);
  std::vector<Group> groups{{0, 0, 0}};
  for (const Shape& stream : streams) {
    if (groups.back().rows != rounded(stream.rows))
      groups.push_back({rounded(stream.rows), 0, groups.back().end});
    groups.back().scored = std::max(groups.back().scored, stream.scored);
    ++groups.back().end;
  }

  // best[r][g]: the cheapest way to hold the groups up to g on at most r rungs, and where its last rung
  // starts.
  struct Choice {
    double cost = std::numeric_limits<double>::infinity();
    size_t after = 0;
  };
  std::vector<std::vector<Choice>> best(kMostRungs + 1, std::vector<Choice>(groups.size()));
  for (auto& choices : best) choices[0].cost = 0;
  for (size_t rungs = 1; rungs <= kMostRungs; ++rungs) {
    for (size_t last = 1; last < groups.size(); ++last) {
      int64_t scored = 0;
      for (size_t after = last; after-- > 0;) {
        scored = std::max(scored, groups[after + 1].scored);
        const double each = static_cast<double>(groups[last].rows) + head_cost * static_cast<double>(scored);
        const double cost =
            best[rungs - 1][after].cost + each * static_cast<double>(groups[last].end - groups[after].end);
        if (cost < best[rungs][last].cost) best[rungs][last] = {cost, after};
      }
    }
  }

  std::vector<Shape> ladder;
  for (size_t last = groups.size() - 1, rungs = kMostRungs; last > 0; last = best[rungs--][last].after) {
    const size_t begin = groups[best[rungs][last].after].end;
    ladder.insert(ladder.begin(), enclosing(std::span(streams).subspan(begin, groups[last].end - begin)));
  }
  return ladder;
}

std::string padding_name(const TrainingConfig& training) {
  if (training.padding != "auto") return training.padding;
  return training.compile_model ? "bucket" : "none";
}

Padding choose_padding(const TrainingConfig& training) {
  const std::map<std::string, Padding> policies{{"none", Padding::none},
                                                {"bucket", Padding::bucket},
                                                {"longest", Padding::longest},
                                                {"max_length", Padding::max_length}};
  return policies.at(padding_name(training));
}

}  // namespace prefopt
