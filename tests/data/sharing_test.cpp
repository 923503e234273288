// What the examples of a step, or of a pass of the reference, have in common.

#include <algorithm>
#include <set>

#include "base/machine.h"
#include "base/random.h"
#include "data/known_scores.h"
#include "data/sampler.h"
#include "data/score_cache.h"
#include "data/stream.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

using Numbers = std::vector<int64_t>;

/// Three pairs that rank three answers to one prompt, with another prompt's pair among them.
std::vector<Encoded> ranked() {
  return {{{1, 2}, {{3, 4}, {5, 6, 7}}, 1},
          {{9}, {{3, 4}, {8}}, 2},
          {{1, 2}, {{3, 4}, {8, 9}}, 1},
          {{1, 2}, {{5, 6, 7}, {8, 9}}, 1}};
}

Numbers rows_of(BatchView batch) {
  Numbers rows;
  for (const Example* example : batch) rows.push_back(example->row);
  return rows;
}

TEST_CASE("pairs with one prompt run it once, and each of its answers once") {
  const std::vector<Encoded> tokens = ranked();
  std::vector<Example> examples = examples_of(tokens);
  const Collator collator{{}, true, true};
  const Batch step = collator.arrange(batch_of(examples));
  CHECK(rows_of(step) == Numbers{1, 3, 4, 2});
  const Stream stream = collator.collate(step);
  CHECK(stream.tokens == Numbers{1, 2, 3, 5, 6, 8, 9, 3});
  CHECK(stream.sequences == std::vector<Sequence>{{0, 3}, {3, 2, 0, 2}, {5, 1, 0, 2}, {6, 2}});
  CHECK(stream.sources == Numbers{0, 1, 2, 0, 1, 5, 0, 2, 5, 9, 10, 11});
  CHECK(stream.counts == std::vector<double>{1, 2, 3, 1, 2, 2, 1, 3, 2, 0, 2, 1});
}

TEST_CASE("two privacy units share nothing") {
  const std::vector<Encoded> tokens = ranked();
  std::vector<Example> examples = examples_of(tokens);
  examples[3].unit = 1;
  const Collator collator;
  const Stream stream = collator.collate(collator.arrange(batch_of(examples)));
  CHECK(stream.tokens == Numbers{1, 2, 3, 5, 6, 8, 9, 3, 1, 2, 5, 6, 8});
  CHECK(KnownScores().unknown_in(batch_of(examples)).size() == 4);
}

TEST_CASE("a stream's shape is known without building it, and a classic shape holds it") {
  Random random(3, 0);
  const auto text = [&] { return Tokens(1 + random.below(3), static_cast<Token>(random.below(2))); };
  for (int round = 0; round < 300; ++round) {
    std::vector<Encoded> tokens(1 + random.below(9));
    for (Encoded& pair : tokens) pair = {text(), {text(), text()}};
    std::vector<Example> examples = examples_of(tokens);
    const Collator collator{{}, round % 4 > 0, round % 3 == 0, Padding::longest};
    const Batch batch = collator.arrange(batch_of(examples));
    const Stream stream = collator.collate(batch);
    Shape shape{.scored = std::ssize(stream.targets), .examples = stream.examples};
    for (const Sequence& sequence : stream.sequences)
      shape.add_sequence(sequence.length, sequence.length + sequence.prefix_length);
    CHECK(collator.measure(batch) == shape);
    CHECK(shape.rows == std::ssize(stream.tokens));
    CHECK(collator.classic_shape(batch).holds(shape));
  }
}

TEST_CASE("a prompt's pairs stay in one micro-batch and on one rank, unless there are too many") {
  std::vector<Encoded> tokens;
  for (Token pair = 0; pair < 24; ++pair) tokens.push_back({Tokens(10, pair % 8), {{1, 1}, {pair, 2}}});
  std::vector<Example> examples = examples_of(tokens);
  const Batch step = batch_of(examples);
  // A prompt's three pairs take 14 rows.
  const Collator collator{{24, 24, 40, 2}};
  for (const Batch& share : collator.deal(step)) {
    CHECK(collator.measure(share).rows == 56);
    for (const BatchView batch : collator.cut(share)) CHECK(batch.size() == 6);
  }
  for (Example& example : examples) example.prompt = examples[0].prompt;
  for (const Batch& share : collator.deal(step)) CHECK(share.size() >= 8);
}

TEST_CASE("a pair that adds no rows is never cut off, and one prompt's keys are bounded") {
  std::vector<Encoded> tokens(3, {Tokens(50, 1), {{2, 3}, {4, 5}}});
  std::vector<Example> examples = examples_of(tokens);
  CHECK(Collator{{3, 3, 10}}.cut(batch_of(examples)).size() == 1);
  for (Token answer = 0; answer < 20; ++answer) tokens.push_back({Tokens(50, 1), {{2, 3}, {answer, 5}}});
  examples = examples_of(tokens);
  const Collator collator{{30, 30, 80}};
  const Batch step = batch_of(examples);
  for (const BatchView batch : collator.cut(step))
    CHECK(collator.measure(batch).keys <= Collator::kKeysPerToken * 80);
}

TEST_CASE("grouped by prompt, an epoch takes every pair once, with a prompt's together") {
  std::vector<Example> examples(30);
  for (int64_t row = 0; Example& example : examples) {
    example.prompt_key = row % 7;
    example.row = row++;
  }
  CHECK(rows_of(Sampler(examples, 6, false, 0, true).step(1)) == Numbers{0, 7, 14, 21, 28, 1});
  Sampler sampler(examples, 30, true, 0, true);
  const Batch first = sampler.step(1);
  CHECK(sampler.step(2) != first);
  CHECK(sampler.step(1) == first);
  CHECK(std::ranges::is_permutation(first, batch_of(examples)));
  Batch prompts = first;
  prompts.erase(std::ranges::unique(prompts, {}, &Example::prompt_key).begin(), prompts.end());
  CHECK(prompts.size() == 7);
}

TEST_CASE("the reference is asked for each distinct text once") {
  const std::vector<Encoded> tokens = ranked();
  std::vector<Example> examples = examples_of(tokens);
  KnownScores known;
  examples[0].reference_logps = {-1, -2};
  known.learn(examples[0]);
  std::vector<Example> unknown = known.unknown_in(batch_of(std::span(examples).subspan(1)));
  REQUIRE(unknown.size() == 2);
  CHECK(Collator().collate(batch_of(unknown)).targets == Numbers{3, 4, 8, 8, 9});
  unknown[1].reference_logps = {-3, -3};
  known.learn(unknown[1]);
  known.fill(examples[3]);
  CHECK(examples[3].reference_logps == std::vector<double>{-2, -3});
}

TEST_CASE("cached scores come back exactly or not at all") {
  const std::vector<Encoded> tokens = ranked();
  std::vector<Example> examples = examples_of(tokens);
  const Batch all = batch_of(examples);
  const std::string key = score_cache_key("a", cut_into_rounds(all, 2));
  CHECK(std::set{key, score_cache_key("b", cut_into_rounds(all, 2)),
                 score_cache_key("a", cut_into_rounds(all, 3)),
                 score_cache_key("a", cut_into_rounds(Collator().arrange(all), 2))}
            .size() == 4);
  CHECK_FALSE(find_cached_scores(key));
  const std::vector<double> scores{-0.1, -1e-300, -12345.678};
  cache_scores(key, scores);
  CHECK(find_cached_scores(key) == scores);
  const fs::path path = cache_folder() / "references" / (key + ".scores");
  const std::string whole = contents(path);
  for (size_t at = 0; at < whole.size(); at += 7) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      write_file(path, damaged);
      CHECK_FALSE(find_cached_scores(key));
    }
  }
}

}  // namespace
}  // namespace prefopt::test
