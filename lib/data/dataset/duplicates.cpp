#include "data/dataset/duplicates.h"

#include <algorithm>
#include <bitset>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "base/random.h"

namespace prefopt {

namespace {

constexpr size_t kBands = 5;
constexpr size_t kBinsInBand = 4;
using Bands = std::array<uint32_t, kBands>;

uint64_t unit_key(const Example& example) { return Random(example.unit, 0).next(); }
uint64_t unit_key(const OnlinePrompt& /*prompt*/) { return 0; }

/// Calls `visit` with a hash of each two neighbouring tokens.
void for_each_bigram(TokenSpan tokens, const auto& visit) {
  for (uint64_t before = 0; const Token token : tokens) {
    const uint64_t mixed =
        (std::exchange(before, token) << 32 | static_cast<uint32_t>(token)) * 0x9E3779B97F4A7C15;
    visit((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9);
  }
}

/// The length of the start that a sample of the prompts shares, such as a system prompt.
size_t common_prompt_tokens(std::span<const Example> examples) {
  constexpr size_t kSampled = 16;
  TokenSpan common = examples[0].prompt;
  for (size_t index = 1; index <= kSampled; ++index) {
    const TokenSpan other = examples[index * (examples.size() - 1) / kSampled].prompt;
    common = common.first(std::ranges::mismatch(common, other).in1 - common.begin());
  }
  return common.size();
}

/// Compares examples by their bigrams, without the start that all prompts share.
struct Similarity {
  [[nodiscard]] TokenSpan own_prompt(const Example& example) const {
    return example.prompt.subspan(std::min(common, example.prompt.size()));
  }

  /// Similar examples probably agree in one band. The last band is for the same question in other spelling.
  [[nodiscard]] Bands bands_of(const Example& example) const {
    std::array<uint64_t, (kBands - 1) * kBinsInBand> least{};
    least.fill(UINT64_MAX);
    const auto add = [&](uint64_t hash) { least[hash >> 60] = std::min(least[hash >> 60], hash); };
    for (const Answer& answer : example.answers) for_each_bigram(answer, add);
    const uint64_t of_answers = std::ranges::min(least);
    for_each_bigram(own_prompt(example), add);
    Bands bands{};
    for (size_t band = 0; band + 1 < kBands; ++band) {
      uint64_t key = band;
      for (const uint64_t hash : std::span(least).subspan(band * kBinsInBand, kBinsInBand))
        key = Random(key, hash).next();
      bands.at(band) = static_cast<uint32_t>(key);
    }
    bands.back() = static_cast<uint32_t>(Random(example.conversation_key, of_answers).next());
    return bands;
  }

  [[nodiscard]] bool are_near(const Example& one, const Example& other) const {
    constexpr double kOfAnswers = 0.7, kOfWholeRows = 0.8;
    std::array<std::bitset<1 << 15>, 2> sets;
    const auto add = [&](size_t side, TokenSpan tokens) {
      for_each_bigram(tokens, [&](uint64_t hash) { sets.at(side).set(hash >> 49); });
    };
    const auto overlap = [&] {
      return ratio(static_cast<int64_t>((sets[0] & sets[1]).count()),
                   static_cast<int64_t>((sets[0] | sets[1]).count()));
    };
    for (const Answer& answer : one.answers) add(0, answer);
    for (const Answer& answer : other.answers) add(1, answer);
    if (overlap() < kOfAnswers) return false;
    if (one.conversation_key == other.conversation_key) return true;
    add(0, own_prompt(one));
    add(1, own_prompt(other));
    return overlap() >= kOfWholeRows;
  }

  size_t common;
};

}  // namespace

template <class Item>
void find_duplicates(std::vector<Item>& items, bool drops, SplitReport& report) {
  std::vector<std::pair<uint64_t, int64_t>> rows;  // each row's key and number
  rows.reserve(items.size());
  for (const Item& item : items) {
    if (rows.empty() || rows.back().second != item.row)
      rows.emplace_back(item.keys.content ^ unit_key(item) << 2, item.row);
  }
  std::ranges::sort(rows);
  std::vector<int64_t> copies, contradictions;
  for (auto first = rows.begin(), last = first; first != rows.end(); first = last) {
    last =
        std::find_if(first, rows.end(), [&](const auto& row) { return row.first >> 1 != first->first >> 1; });
    const auto middle = std::find_if(first, last, [&](const auto& row) { return row.first != first->first; });
    // Among raters, the majority's first row stands.
    const bool has_winner =
        middle == last || ((first->first & RowKeys::kIsRater) != 0 && middle - first != last - middle);
    const auto winner = middle - first > last - middle ? first : middle;
    for (auto row = first; row != last; ++row) {
      if (!has_winner || row->first != winner->first) {
        contradictions.push_back(row->second);
      } else if (row != winner) {
        copies.push_back(row->second);
      }
    }
  }
  for (const auto& [numbers, cause, note] : {std::tuple(&copies, Drop::copy, Note::copy),
                                             {&contradictions, Drop::contradiction, Note::contradiction}}) {
    std::ranges::sort(*numbers);
    if (drops) {
      erase_rows(items, *numbers);
      report.drop(cause, *numbers);
    } else if (!numbers->empty()) {
      report.counts.noted[note] = std::move(*numbers);
    }
  }
}

template void find_duplicates(std::vector<Example>&, bool, SplitReport&);
template void find_duplicates(std::vector<OnlinePrompt>&, bool, SplitReport&);

std::vector<NearCopy> find_near_copies(const Dataset& data, int threads) {
  const std::span<const Example> examples = data.train;
  if (examples.size() < 2) return {};
  // The tokens are mapped, and would all stay resident if they were not released now and then.
  const auto for_each_example = [&](size_t at_once, const std::function<void(size_t)>& work) {
    for_each_index(divide_up(std::ssize(examples), static_cast<int64_t>(at_once)), threads,
                   [&](size_t block) {
                     for (size_t index = block * at_once;
                          index < std::min((block + 1) * at_once, examples.size()); ++index)
                       work(index);
                     std::ranges::for_each(data.mappings, &TokenMapping::release_pages);
                   });
  };
  const Similarity similarity{common_prompt_tokens(examples)};
  std::vector<Bands> bands(examples.size());
  for_each_example(8192, [&](size_t index) { bands[index] = similarity.bands_of(examples[index]); });

  // Each band is replaced by the index of the first example that has it.
  std::vector<std::pair<uint32_t, uint32_t>> sorted(examples.size());
  for (size_t band = 0; band < kBands; ++band) {
    for (uint32_t index = 0; index < sorted.size(); ++index) sorted[index] = {bands[index].at(band), index};
    std::ranges::sort(sorted);
    for (auto first = sorted[0]; const auto& entry : sorted) {
      if (entry.first != first.first) first = entry;
      bands[entry.second].at(band) = first.second;
    }
  }
  const std::vector<int64_t> copies = data.train_report.counts.rows_with(Note::copy);
  std::vector<int64_t> originals(examples.size());
  for_each_example(512, [&](size_t index) {
    const Example& example = examples[index];
    if (std::ranges::binary_search(copies, example.row)) return;
    const auto is_original = [&](uint32_t first) {
      const Example& earlier = examples[first];
      // One answer in two rows of a prompt is no copy, though each row gives it as a thumb of its own.
      const bool shares_answer = example.answers.size() == 1 && example.prompt_key == earlier.prompt_key &&
                                 std::ranges::equal(example.answers[0], earlier.answers[0]);
      return earlier.keys.content >> 1 != example.keys.content >> 1 && !shares_answer &&
             similarity.are_near(example, earlier);
    };
    if (const auto* found = std::ranges::find_if(bands[index], is_original); found != bands[index].end())
      originals[index] = examples[*found].row;
  });
  std::vector<NearCopy> near;
  for (size_t index = 0; index < examples.size(); ++index) {
    if (originals[index] > 0 && (near.empty() || near.back().row != examples[index].row))
      near.push_back({examples[index].row, originals[index]});
  }
  return near;
}

}  // namespace prefopt
