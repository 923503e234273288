#include "data/stream.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "data/dealing.h"
#include "data/repeats.h"

namespace prefopt {
namespace {

/// Returns `hash`, which is that of the text before `tokens`, extended by them.
uint64_t append_rows(Stream& stream, TokenSpan tokens, int64_t position, uint64_t hash) {
  for (const Token token : tokens) {
    hash = Random(hash, token).next();
    stream.tokens.push_back(token);
    stream.positions.push_back(position++);
    stream.row_keys.push_back(static_cast<uint32_t>(hash));
  }
  return hash;
}

/// Scores `targets` from consecutive rows.
void score(Stream& stream, int64_t row, TokenSpan targets, int64_t cell) {
  for (const Token target : targets) {
    stream.scored_rows.push_back(row++);
    stream.targets.push_back(target);
    stream.cells.push_back(cell);
    ++stream.counts[cell];
  }
}

/// Where the prompt that was last run lies.
struct PromptRows {
  int64_t begin = 0;
  uint64_t hash = 0;
};

/// Whether the answer in that column, from 1, follows a copy of the prompt of its own.
bool runs_prompt(const Collator& collator, const std::vector<bool>& is_new, size_t column) {
  return !collator.share_prefix || (is_new[0] && column == 1);
}

void append_example(Stream& stream, const Example& example, const std::vector<bool>& is_new,
                    const Collator& collator, uint64_t salt, PromptRows& prompt) {
  const int64_t prompt_length = std::ssize(example.prompt);
  const int64_t first_cell = stream.examples++ * stream.columns;
  stream.counts.resize(first_cell + stream.columns);
  stream.references.resize(first_cell + stream.columns);
  std::ranges::copy(example.reference_logps, stream.references.begin() + first_cell + 1);
  for (int64_t column = 1; column < stream.columns; ++column) {
    if (!is_new[column]) continue;
    const TokenSpan answer = example.answers[column - 1];
    const int64_t inputs = std::ssize(answer) - 1;
    if (runs_prompt(collator, is_new, column)) {
      prompt.begin = std::ssize(stream.tokens);
      prompt.hash = append_rows(stream, example.prompt, 0, salt);
      stream.sequences.push_back({prompt.begin, prompt_length + inputs});
    } else if (inputs > 0) {
      stream.sequences.push_back({std::ssize(stream.tokens), inputs, prompt.begin, prompt_length});
    }
    if (column == 1 && is_new[0] && collator.score_prompt)
      score(stream, prompt.begin, example.prompt.subspan(1), first_cell);
    score(stream, prompt.begin + prompt_length - 1, answer.first(1), first_cell + column);
    score(stream, std::ssize(stream.tokens), answer.subspan(1), first_cell + column);
    append_rows(stream, answer.first(inputs), prompt_length, prompt.hash);
  }
}

/// What append_example() adds to a stream's shape.
void add_to_shape(Shape& shape, const Example& example, const std::vector<bool>& is_new,
                  const Collator& collator) {
  const int64_t prompt = std::ssize(example.prompt);
  ++shape.examples;
  if (is_new[0] && collator.score_prompt) shape.scored += prompt - 1;
  for (size_t column = 1; column < is_new.size(); ++column) {
    if (!is_new[column]) continue;
    const int64_t answer = std::ssize(example.answers[column - 1]);
    const int64_t rows = answer - 1 + (runs_prompt(collator, is_new, column) ? prompt : 0);
    shape.scored += answer;
    if (rows > 0) shape.add_sequence(rows, prompt + answer - 1);
  }
}

/// How many examples from the start of `step` fit a micro-batch, counting the rows that padding will give it.
int64_t count_fitting(const Collator& collator, BatchView step) {
  Repeats repeats(collator.share_prefix);
  Shape shape;
  int64_t longest = collator.padding == Padding::max_length ? collator.max_length : 0;
  int64_t last_prompt = 0;
  for (int64_t count = 0; count < std::ssize(step); ++count) {
    const Example& example = *step[count];
    const std::vector<bool>& is_new = repeats.add(example);
    const int64_t rows_before = shape.rows;
    add_to_shape(shape, example, is_new, collator);
    longest = std::max(longest, example.longest_text());
    if (is_new[0]) last_prompt = count;
    const bool classic = is_classic(collator.padding);
    const BatchSize& limits = collator.limits;
    const int64_t most = std::max(limits.micro_tokens, last_prompt == 0 ? limits.shared_tokens : 0);
    const bool overflows = classic ? (count + 1) * std::ssize(example.answers) * longest > limits.micro_tokens
                                   : shape.rows > rows_before &&
                                         (shape.rows > most || shape.keys > Collator::kKeysPerToken * most);
    if (count > 0 && (count == limits.micro_pairs || overflows))
      return last_prompt > 0 && !classic ? last_prompt : count;
  }
  return std::ssize(step);
}

int64_t cost_of(const Shape& shape, const Collator& collator) {
  return shape.rows + std::llround(collator.head_cost * static_cast<double>(shape.scored));
}

/// What the ranks are dealt: each prompt's examples, cut where they would take over half of a rank's share.
std::vector<BatchView> cut_into_lots(const Collator& collator, BatchView arranged) {
  const int64_t most = collator.cost(arranged) / (2 * collator.limits.ranks);
  const bool shares = collator.share_prefix && !is_classic(collator.padding);
  std::vector<BatchView> lots;
  for (; !arranged.empty(); arranged = arranged.subspan(lots.back().size())) {
    Repeats repeats(shares);
    Shape shape;
    size_t count = 0;
    for (; count < arranged.size(); ++count) {
      const std::vector<bool>& is_new = repeats.add(*arranged[count]);
      add_to_shape(shape, *arranged[count], is_new, collator);
      if (count > 0 && (is_new[0] || cost_of(shape, collator) > most)) break;
    }
    lots.push_back(arranged.first(count));
  }
  return lots;
}

}  // namespace

int64_t Collator::cost(BatchView batch) const {
  return is_classic(padding) ? std::ssize(batch) : cost_of(measure(batch), *this);
}

Batch Collator::arrange(BatchView step) const {
  return share_prefix ? bring_prompts_together(step) : Batch(step.begin(), step.end());
}

std::vector<Batch> Collator::deal(BatchView step) const {
  const Batch arranged = arrange(step);
  if (limits.ranks == 1) return {arranged};
  const std::vector<BatchView> lots = cut_into_lots(*this, arranged);
  std::vector<int64_t> costs;
  for (const BatchView lot : lots) costs.push_back(cost(lot));
  std::vector<Batch> shares(limits.ranks);
  for (size_t index = 0; const int rank : deal_by_cost(costs, static_cast<int>(limits.ranks)))
    std::ranges::copy(lots[index++], std::back_inserter(shares[rank]));
  return shares;
}

std::vector<BatchView> Collator::cut(BatchView step) const {
  std::vector<BatchView> batches;
  while (!step.empty()) {
    const int64_t count = count_fitting(*this, step);
    batches.push_back(step.first(count));
    step = step.subspan(count);
  }
  return batches;
}

Stream Collator::collate(BatchView batch, uint64_t salt) const {
  Stream stream;
  stream.columns = 1 + std::ssize(batch.front()->answers);
  Repeats repeats(share_prefix);
  PromptRows prompt;
  for (const Example* example : batch)
    append_example(stream, *example, repeats.add(*example), *this, salt, prompt);
  stream.sources = repeats.sources();
  for (size_t cell = 0; cell < stream.counts.size(); ++cell)
    stream.counts[cell] = stream.counts[stream.sources[cell]];
  return stream;
}

Shape Collator::measure(BatchView batch) const {
  Shape shape;
  Repeats repeats(share_prefix);
  for (const Example* example : batch) add_to_shape(shape, *example, repeats.add(*example), *this);
  return shape;
}

Shape Collator::classic_shape(std::span<const BatchView> batches) const {
  int64_t answers = 1;
  int64_t length = 0;
  int64_t examples = 0;
  for (const BatchView batch : batches) {
    examples = std::max(examples, std::ssize(batch));
    for (const Example* example : batch) {
      answers = std::ssize(example->answers);
      length = std::max(length, example->longest_text());
    }
  }
  if (padding == Padding::max_length) {
    length = max_length;
    examples = std::clamp<int64_t>(limits.micro_tokens / (answers * length), 1, limits.even_pairs());
  }
  // Every position goes through the head there. Each real sequence may need one of padding, and a prompt's
  // keys again.
  const int64_t texts = examples * answers;
  return {.rows = texts * length,
          .scored = texts * length,
          .keys = (2 * texts - 1) * length,
          .sequences = 2 * texts,
          .longest_rows = length,
          .longest_keys = length,
          .examples = examples};
}

}  // namespace prefopt
