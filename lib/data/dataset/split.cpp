#include "data/dataset/split.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/random.h"
#include "data/dataset/online_prompts.h"

namespace prefopt {

template <class Item>
std::vector<Item> hold_out_by_prompt(std::vector<Item>& examples, double fraction, uint64_t seed) {
  // Rank each conversation by a seeded hash of one of its prompts, so that row order does not matter.
  std::unordered_map<uint64_t, uint64_t> least_prompts;
  for (const Item& example : examples) {
    uint64_t& least = least_prompts.try_emplace(example.conversation_key, example.prompt_key).first->second;
    least = std::min(least, example.prompt_key);
  }
  const auto rank = [&](const Item& example) {
    return Random(seed,
                  example.keys.split != 0 ? example.keys.split : least_prompts.at(example.conversation_key))
        .next();
  };
  std::map<uint64_t, int64_t> rows_by_rank;
  for (const Item& example : examples) ++rows_by_rank[rank(example)];
  if (rows_by_rank.size() < 2) {
    if (!examples.empty() && examples[0].keys.split != 0)
      throw InputError(
          "data.split_by: all rows have one value in that column, so none can be held out; name another "
          "column");
    throw InputError(
        "data.eval_fraction splits by the user's first turn, and all rows have one prompt there; remove it, "
        "or set data.eval");
  }
  const int64_t wanted = std::llround(fraction * static_cast<double>(examples.size()));
  const bool is_by_column =
      std::ranges::any_of(examples, [](const Item& example) { return example.keys.split != 0; });
  std::set<uint64_t> held_ranks;
  for (int64_t held = 0; const auto& [its_rank, rows] : rows_by_rank) {
    if (held > 0 && (held >= wanted || held_ranks.size() + 1 == rows_by_rank.size())) break;
    // One user may have most of the rows.
    if (is_by_column && held + rows > 2 * wanted) continue;
    held_ranks.insert(its_rank);
    held += rows;
  }
  if (held_ranks.empty())
    throw InputError(
        "data.split_by: every value of that column has over twice the {} rows that are to be held out; raise "
        "data.eval_fraction",
        wanted);

  const auto moved = std::ranges::stable_partition(
      examples, [&](const Item& example) { return !held_ranks.contains(rank(example)); });
  std::vector<Item> held_out(std::make_move_iterator(moved.begin()), std::make_move_iterator(moved.end()));
  examples.erase(moved.begin(), moved.end());
  return held_out;
}

template std::vector<Example> hold_out_by_prompt(std::vector<Example>&, double, uint64_t);
template std::vector<OnlinePrompt> hold_out_by_prompt(std::vector<OnlinePrompt>&, double, uint64_t);

}  // namespace prefopt
