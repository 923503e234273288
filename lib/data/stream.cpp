#include "data/stream.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "data/dealing.h"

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

void append_example(Stream& stream, const Example& example, const Collator& collator, uint64_t salt) {
  const int64_t prompt_length = std::ssize(example.prompt);
  const int64_t first_cell = stream.examples++ * stream.columns;
  stream.counts.resize(first_cell + stream.columns);
  stream.references.resize(first_cell + stream.columns);
  std::ranges::copy(example.reference_logps, stream.references.begin() + first_cell + 1);
  int64_t prompt_begin = 0;
  uint64_t prompt_hash = 0;
  for (int64_t index = 0; index < std::ssize(example.answers); ++index) {
    const TokenSpan answer = example.answers[index];
    const int64_t inputs = std::ssize(answer) - 1;
    if (index == 0 || !collator.share_prefix) {
      prompt_begin = std::ssize(stream.tokens);
      prompt_hash = append_rows(stream, example.prompt, 0, salt);
      stream.sequences.push_back({prompt_begin, prompt_length + inputs});
    } else if (inputs > 0) {
      stream.sequences.push_back({std::ssize(stream.tokens), inputs, prompt_begin, prompt_length});
    }
    if (index == 0 && collator.score_prompt)
      score(stream, prompt_begin, example.prompt.subspan(1), first_cell);
    score(stream, prompt_begin + prompt_length - 1, answer.first(1), first_cell + 1 + index);
    score(stream, std::ssize(stream.tokens), answer.subspan(1), first_cell + 1 + index);
    append_rows(stream, answer.first(inputs), prompt_length, prompt_hash);
  }
}

int64_t longest_text(const Example& example) {
  return std::ssize(example.prompt) +
         std::ssize(*std::ranges::max_element(example.answers, {}, &TokenSpan::size));
}

/// How many examples from the start of `step` fit a micro-batch, counting the rows that padding will give it.
int64_t count_fitting(const Collator& collator, BatchView step) {
  int64_t rows = 0;
  int64_t longest = collator.padding == Padding::max_length ? collator.max_length : 0;
  int64_t count = 0;
  for (; count < std::min(std::ssize(step), collator.limits.micro_pairs); ++count) {
    const Example& example = *step[count];
    longest = std::max(longest, longest_text(example));
    rows = is_classic(collator.padding) ? (count + 1) * std::ssize(example.answers) * longest
                                        : rows + example.stream_rows(collator.share_prefix);
    if (rows > collator.limits.micro_tokens) break;
  }
  return std::max<int64_t>(count, 1);
}

}  // namespace

int64_t Collator::cost(BatchView batch) const {
  if (is_classic(padding)) return std::ssize(batch);
  const Shape shape = measure(batch);
  return shape.rows + std::llround(head_cost * static_cast<double>(shape.scored));
}

std::vector<Batch> Collator::deal(BatchView step) const {
  std::vector<int64_t> costs;
  for (size_t index = 0; index < step.size(); ++index) costs.push_back(cost(step.subspan(index, 1)));
  std::vector<Batch> shares(limits.ranks);
  for (size_t index = 0; const int rank : deal_by_cost(costs, static_cast<int>(limits.ranks)))
    shares[rank].push_back(step[index++]);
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
  for (const Example* example : batch) append_example(stream, *example, *this, salt);
  return stream;
}

Shape Collator::measure(BatchView batch) const {
  Shape shape{.examples = std::ssize(batch)};
  for (const Example* example : batch) {
    const int64_t prompt = std::ssize(example->prompt);
    shape.scored += example->answer_tokens() + (score_prompt ? prompt - 1 : 0);
    for (bool first = true; const TokenSpan answer : example->answers) {
      const int64_t keys = prompt + std::ssize(answer) - 1;
      const int64_t rows = std::exchange(first, false) || !share_prefix ? keys : keys - prompt;
      if (rows > 0) shape.add_sequence(rows, keys);
    }
  }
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
      length = std::max(length, longest_text(*example));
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
          .keys = (2 * texts - examples) * length,
          .sequences = 2 * texts,
          .longest_rows = length,
          .longest_keys = length,
          .examples = examples};
}

}  // namespace prefopt
