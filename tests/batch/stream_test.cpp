#include <algorithm>
#include <set>

#include "data/batch/collator.h"
#include "data/batch/sampler.h"
#include "data/encode/truncation.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

using Numbers = std::vector<int64_t>;

TEST_CASE("a stream runs each prompt once, and no answer's last token") {
  const std::vector<Encoded> tokens{{{1, 2, 3}, {{4, 5}, {6, 7, 8}}}, {{9}, {{10}, {11}}}};
  std::vector<Example> examples = examples_of(tokens);
  const Stream shared = Collator{{}, true, false}.collate(batch_of(examples));
  CHECK(shared.tokens == Numbers{1, 2, 3, 4, 6, 7, 9});
  CHECK(shared.positions == Numbers{0, 1, 2, 3, 3, 4, 0});
  CHECK(shared.segments == std::vector<Segment>{{0, 3}, {3, 1, 0}, {4, 2, 0}, {6, 1}});
  CHECK(sequences_of(shared.segments) == std::vector<Sequence>{{0, 4}, {4, 2, {{0, 3}}}, {6, 1}});
  CHECK(shared.scored_tokens == Numbers{2, 3, 2, 4, 5, 6, 6});
  CHECK(shared.targets == Numbers{4, 5, 6, 7, 8, 10, 11});
  CHECK(shared.cells == Numbers{1, 1, 2, 2, 2, 4, 5});

  const Stream separate = Collator{{}, false, true}.collate(batch_of(examples));
  CHECK(separate.tokens == Numbers{1, 2, 3, 4, 1, 2, 3, 6, 7, 9, 9});
  CHECK(separate.scored_tokens == Numbers{0, 1, 2, 3, 6, 7, 8, 9, 10});
  CHECK(separate.cells == Numbers{0, 0, 1, 1, 2, 2, 2, 4, 5});
}

TEST_CASE("a token's dropout key follows its text and the step, and not its place") {
  const std::vector<Encoded> tokens{{{9, 9}, {{9, 9}, {8}}}, {{1, 2}, {{3, 4}, {5, 6}}}};
  std::vector<Example> examples = examples_of(tokens);
  const Batch both = batch_of(examples);
  const Numbers keys = Collator().collate(both, 7).dropout_keys;
  CHECK(std::set(keys.begin(), keys.end()).size() == 7);
  CHECK(Collator{{}, false}.collate(std::span(both).last(1), 7).dropout_keys ==
        Numbers{keys[0], keys[1], keys[2], keys[0], keys[1], keys[3]});
  CHECK(Collator().collate(both, 8).dropout_keys[6] != keys[6]);
}

TEST_CASE("micro-batches keep within both limits, and a long pair runs alone") {
  std::vector<Encoded> tokens;
  for (const int rows : {4, 6, 1, 30, 1, 1, 1, 1})
    tokens.push_back({Tokens(rows, static_cast<Token>(tokens.size())), {{1}, {2}}});
  std::vector<Example> examples = examples_of(tokens);
  const Batch step = batch_of(examples);
  Numbers sizes;
  for (const BatchView batch : Collator{{8, 3, 10}}.cut(step)) sizes.push_back(std::ssize(batch));
  CHECK(sizes == Numbers{2, 1, 1, 3, 1});
}

TEST_CASE("each epoch takes every example once, in an order of its own") {
  std::vector<Example> examples(10);
  EpochSampler sampler(examples, 4, true, 7);
  const auto epoch = [&](int64_t first) {
    Batch all;
    for (int64_t step = first; step < first + 3; ++step)
      std::ranges::copy(sampler.step(step), std::back_inserter(all));
    return all;
  };
  const Batch second = epoch(4);
  CHECK(std::ranges::is_permutation(second, batch_of(examples)));
  CHECK(epoch(1) != second);
  CHECK(epoch(4) == second);
  CHECK(sampler.step(3).size() == 2);
  CHECK(EpochSampler(examples, 4, false, 7).step(5).front() == &examples[4]);
}

TEST_CASE("truncation keeps the prompt's end and BOS, and the answers' starts") {
  const auto cut = [](int64_t length, std::optional<int64_t> prompt_length, std::optional<Token> bos) {
    Encoded example{{1, 2, 3, 4, 5, 6}, {{7, 8, 9, 10}, {11}}};
    truncate(example, length, prompt_length, bos);
    return std::pair(example.prompt, example.answers[0]);
  };
  CHECK(cut(10, {}, 1) == std::pair(Tokens{1, 2, 3, 4, 5, 6}, Tokens{7, 8, 9, 10}));
  CHECK(cut(9, {}, 1) == std::pair(Tokens{1, 3, 4, 5, 6}, Tokens{7, 8, 9, 10}));
  CHECK(cut(6, {}, {}) == std::pair(Tokens{4, 5, 6}, Tokens{7, 8, 9}));
  CHECK(cut(100, 2, 1) == std::pair(Tokens{1, 6}, Tokens{7, 8, 9, 10}));
  CHECK(cut(7, 6, 1) == std::pair(Tokens{1, 2, 3, 4, 5, 6}, Tokens{7}));
  CHECK(cut(2, {}, {}) == std::pair(Tokens{6}, Tokens{7}));
}

}  // namespace
}  // namespace prefopt::test
