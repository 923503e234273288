#include "data/batch/collator.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/os/files.h"
#include "data/batch/stream_builder.h"

namespace prefopt {
namespace {

/// Counts the examples from the start of `step` that fit a micro-batch of padded texts.
int64_t count_padded(const Collator& collator, BatchView step) {
  int64_t longest = collator.padding == Padding::max_length ? collator.max_length : 0;
  int64_t answers = 0;
  for (int64_t count = 0; count < std::ssize(step); ++count) {
    longest = std::max(longest, step[count]->longest_text());
    answers = std::max(answers, std::ssize(step[count]->answers));
    const bool overflows = (count + 1) * answers * longest > collator.limits.micro_tokens;
    if (count > 0 && (count == collator.limits.most_examples() || overflows)) return count;
  }
  return std::ssize(step);
}

/// A place to end a micro-batch.
struct Cut {
  int64_t examples = 0;
  int64_t rerun = 0;  ///< the tokens before it that the next example needs again
  double waste = 0;   ///< the cut's cost, relative to the tokens before it
};

/// The factor by which a stream exceeds the limit on varlen attention's keys or sequences.
double excess_of(const Shape& shape, const BatchSize& limits) {
  return std::max(ratio(shape.keys + shape.trunk_keys,
                        limits.keys_per_token * std::max(limits.most_tokens(), shape.tokens)),
                  ratio(shape.sequences, limits.most_sequences()));
}

/// Counts the examples from the start of `step` that should run as one trie.
int64_t count_by_tokens(const Collator& collator, BatchView step) {
  // Examples that add no tokens still add terms.
  constexpr int64_t kTermsPerToken = 64;
  const BatchSize& limits = collator.limits;
  // Each pass reads all the weights, however few its tokens are.
  const int64_t cost_of_pass = std::min<int64_t>(limits.micro_tokens / 16, 512);
  StreamBuilder builder(collator);
  builder.add(*step[0]);
  Cut best;
  for (int64_t count = 1; count < std::ssize(step); ++count) {
    const int64_t before = builder.tokens();
    const int64_t rerun = builder.add(*step[count]);
    const Cut cut{count, rerun, ratio(rerun + cost_of_pass, before)};
    if (count == 1 || cut.waste <= best.waste) best = cut;
    const int64_t most =
        std::clamp(Collator::kTokensPerRerun * best.rerun, limits.micro_tokens, limits.most_tokens());
    const bool overflows = builder.tokens() > std::max(before, most) ||
                           builder.terms() / kTermsPerToken > std::max(before, most);
    if (count == limits.most_examples() || overflows) return best.examples;
    // Computing a shape walks the whole trie, so do it only when the number of examples has doubled.
    if (count >= 32 && std::has_single_bit(static_cast<uint64_t>(count)) &&
        excess_of(builder.shape(), limits) > 1)
      return best.examples;
  }
  return std::ssize(step);
}

int64_t count_unpadded(const Collator& collator, BatchView step) {
  int64_t count = count_by_tokens(collator, step);
  while (count > 1) {
    const double excess = excess_of(collator.measure(step.first(count)), collator.limits);
    if (excess <= 1) break;
    count = std::clamp<int64_t>(static_cast<int64_t>(static_cast<double>(count) / excess), 1, count - 1);
  }
  return count;
}

}  // namespace

int64_t Collator::cost(BatchView batch) const {
  return pads_each_text(padding) ? std::ssize(batch) : StreamBuilder(*this, batch).cost();
}

Batch Collator::arrange(BatchView step) const {
  Batch arranged(step.begin(), step.end());
  if (!share_prefix) return arranged;
  // Sorting by bytes groups common prefixes as sorting by ids would, and is faster.
  std::ranges::stable_sort(arranged, {}, [](const Example* example) {
    return std::tuple(example->unit, bytes_in(example->prompt), bytes_in(example->answers[0]));
  });
  return arranged;
}

std::vector<BatchView> Collator::cut(BatchView step) const {
  std::vector<BatchView> batches;
  while (!step.empty()) {
    const int64_t count = pads_each_text(padding) ? count_padded(*this, step) : count_unpadded(*this, step);
    batches.push_back(step.first(count));
    step = step.subspan(count);
  }
  return batches;
}

Stream Collator::collate(BatchView batch, uint64_t salt) const {
  return StreamBuilder(*this, batch, false).build(salt);
}

Shape Collator::measure(BatchView batch) const { return StreamBuilder(*this, batch).shape(); }

Shape Collator::padded_shape(std::span<const BatchView> batches) const {
  int64_t answers = 1;
  int64_t length = 0;
  int64_t examples = 0;
  for (const BatchView batch : batches) {
    examples = std::max(examples, std::ssize(batch));
    for (const Example* example : batch) {
      answers = std::max(answers, std::ssize(example->answers));
      length = std::max(length, example->longest_text());
    }
  }
  if (padding == Padding::max_length) {
    length = max_length;
    examples = std::clamp<int64_t>(limits.micro_tokens / (answers * length), 1,
                                   limits.even_pairs() * limits.examples_per_row);
  }
  // In a padded batch, every position goes through the head. Each real sequence may need a sequence of
  // padding, and another copy of its prefix's keys.
  const int64_t texts = examples * answers;
  return {.tokens = texts * length,
          .scored = texts * length,
          .keys = (2 * texts - 1) * length,
          .sequences = 2 * texts,
          .longest_queries = length,
          .longest_keys = length,
          .examples = examples,
          .answers = answers};
}

}  // namespace prefopt
