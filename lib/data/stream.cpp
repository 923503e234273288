#include "data/stream.h"

namespace prefopt {
namespace {

void append_rows(Stream& stream, std::span<const Token> tokens, int64_t position) {
  for (const Token token : tokens) {
    stream.tokens.push_back(token);
    stream.positions.push_back(position++);
  }
}

/// Scores `targets` from consecutive rows.
void score(Stream& stream, int64_t row, std::span<const Token> targets, int64_t cell) {
  for (const Token target : targets) {
    stream.scored_rows.push_back(row++);
    stream.targets.push_back(target);
    stream.cells.push_back(cell);
  }
}

void append_example(Stream& stream, const Example& example, const Collator& collator) {
  const int64_t prompt_length = std::ssize(example.prompt);
  const int64_t first_cell = stream.examples++ * stream.columns;
  int64_t prompt_begin = 0;
  for (int64_t index = 0; index < std::ssize(example.answers); ++index) {
    const std::span<const Token> answer = example.answers[index];
    const int64_t inputs = std::ssize(answer) - 1;
    if (index == 0 || !collator.share_prefix) {
      prompt_begin = std::ssize(stream.tokens);
      append_rows(stream, example.prompt, 0);
      stream.sequences.push_back({prompt_begin, prompt_length + inputs});
    } else if (inputs > 0) {
      stream.sequences.push_back({std::ssize(stream.tokens), inputs, prompt_begin, prompt_length});
    }
    if (index == 0 && collator.score_prompt)
      score(stream, prompt_begin, std::span(example.prompt).subspan(1), first_cell);
    score(stream, prompt_begin + prompt_length - 1, answer.first(1), first_cell + 1 + index);
    score(stream, std::ssize(stream.tokens), answer.subspan(1), first_cell + 1 + index);
    append_rows(stream, answer.first(inputs), prompt_length);
  }
}

}  // namespace

std::vector<BatchView> Collator::cut(BatchView step) const {
  std::vector<BatchView> batches;
  while (!step.empty()) {
    int64_t count = 1;
    for (int64_t rows = step[0]->stream_rows(share_prefix);
         count < std::min(std::ssize(step), limits.micro_pairs); ++count) {
      rows += step[count]->stream_rows(share_prefix);
      if (rows > limits.micro_tokens) break;
    }
    batches.push_back(step.first(count));
    step = step.subspan(count);
  }
  return batches;
}

Stream Collator::collate(BatchView batch) const {
  Stream stream;
  stream.columns = 1 + std::ssize(batch.front()->answers);
  for (const Example* example : batch) append_example(stream, *example, *this);
  return stream;
}

}  // namespace prefopt
