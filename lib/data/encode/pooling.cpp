#include "data/encode/pooling.h"

#include <algorithm>
#include <unordered_map>

#include "base/crypto/hash.h"
#include "data/rows/messages.h"
#include "data/rows/selection.h"

namespace prefopt {

namespace {

uint64_t key_of_answer(const Row& row, Json answer) {
  for (size_t index = 0; row.form == Row::Form::messages && index < answer.size(); ++index)
    answer[index] = without_metadata(answer[index]);
  const std::string text = LargeJson(answer).dump();
  return fingerprint(std::as_bytes(std::span(text)));
}

}  // namespace

Vote Vote::of(const Row& row, uint64_t scope) {
  const uint64_t a = key_of_answer(row, row.answers.at(0)), b = key_of_answer(row, row.answers.at(1));
  const std::array keys{answer_group_key(row), std::min(a, b), std::max(a, b), scope};
  const int side = row.scores[0] == row.scores[1] ? 0 : (row.scores[0] > row.scores[1]) == (a < b) ? 1 : -1;
  return {.pair = fingerprint(std::as_bytes(std::span(keys))),
          .weight = static_cast<float>(row.facts.weight),
          .side = static_cast<int8_t>(side)};
}

PooledWeights pool_votes(std::vector<Vote> votes, Counts& counts) {
  std::ranges::sort(votes, {}, [](const Vote& vote) { return std::pair(vote.pair, vote.row); });
  PooledWeights weights;
  std::map<Drop, std::vector<int64_t>> dropped;
  for (auto first = votes.begin(); first != votes.end();) {
    const auto last =
        std::find_if(first, votes.end(), [&](const Vote& vote) { return vote.pair != first->pair; });
    const std::span<const Vote> group(std::exchange(first, last), last);
    if (group.size() == 1) continue;
    double lead = 0, total = 0;
    for (const Vote& vote : group) {
      lead += static_cast<double>(vote.weight) * vote.side;
      total += vote.weight;
    }
    const auto keeper =
        std::ranges::find_if(group, [&](const Vote& vote) { return vote.is_kept && vote.side * lead > 0; });
    if (keeper != group.end()) weights.emplace_back(keeper->row, std::abs(lead) / total);
    for (auto vote = group.begin(); vote != group.end(); ++vote) {
      if (vote->is_kept && vote != keeper) dropped[lead == 0 ? Drop::tie : Drop::pooled].push_back(vote->row);
    }
  }
  for (auto& [cause, rows] : dropped) {
    std::ranges::sort(rows);
    counts.drop(cause, rows);
  }
  std::ranges::sort(weights);
  for (const auto& entry : weights) counts.noted[Note::pooled].push_back(entry.first);
  return weights;
}

std::vector<int64_t> pool_ratings(Row& list, std::vector<int64_t>& numbers) {
  struct Tally {
    size_t place;
    double sum = 0;
    double count = 0;
  };
  std::unordered_map<uint64_t, Tally> tallies;
  std::vector<int64_t> merged;
  for (size_t index = 0; index < numbers.size(); ++index) {
    const auto [found, is_new] =
        tallies.try_emplace(key_of_answer(list, list.answers[index]), Tally{tallies.size()});
    auto& [place, sum, count] = found->second;
    const std::optional<double> score = list.scores[index];
    sum += score.value_or(0);
    count += score ? 1 : 0;
    list.scores[place] = count > 0 ? std::optional(sum / count) : std::nullopt;
    if (is_new) {
      list.answers[place].swap(list.answers[index]);
      numbers[place] = numbers[index];
    } else {
      merged.push_back(numbers[index]);
    }
  }
  list.answers.resize(tallies.size());
  list.scores.resize(tallies.size());
  numbers.resize(tallies.size());
  return merged;
}

}  // namespace prefopt
