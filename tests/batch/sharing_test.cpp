// What the examples of a step have in common.

#include "data/batch/sharing.h"

#include <algorithm>
#include <set>

#include "base/random.h"
#include "data/batch/collator.h"
#include "data/batch/sampler.h"
#include "support/files.h"
#include "support/ranked.h"
#include "support/tries.h"

namespace prefopt::test {
namespace {

using Numbers = std::vector<int64_t>;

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
  CHECK(sequences_of(stream.segments) ==
        std::vector<Sequence>{{0, 3}, {3, 2, {{0, 2}}}, {5, 1, {{0, 2}}}, {6, 2}});
  CHECK(stream.targets == Numbers{2, 3, 4, 5, 6, 7, 8, 9, 3, 4, 8});
  CHECK(stream.counts == std::vector<double>{1, 2, 3, 1, 2, 2, 1, 3, 2, 0, 2, 1});
}

TEST_CASE("two privacy units share nothing") {
  const std::vector<Encoded> tokens = ranked();
  std::vector<Example> examples = examples_of(tokens);
  examples[3].unit = 1;
  const Collator collator;
  const Stream stream = collator.collate(collator.arrange(batch_of(examples)));
  CHECK(stream.tokens == Numbers{1, 2, 3, 5, 6, 8, 9, 3, 1, 2, 5, 6, 8});
}

/// The text up to each token of a stream, by its segments alone.
std::vector<Numbers> texts_of(const Stream& stream) {
  std::vector<Numbers> texts, text_after;
  for (const auto& [begin, length, parent] : stream.segments) {
    Numbers text = parent == Segment::kNoParent ? Numbers() : text_after.at(parent);
    for (int64_t place = begin; place < begin + length; ++place) {
      text.push_back(stream.tokens.at(place));
      texts.push_back(text);
    }
    text_after.push_back(text);
  }
  return texts;
}

TEST_CASE("a stream runs each distinct prefix once, and makes each distinct prediction once") {
  Random random(2, 0);
  for (int round = 0; round < 200; ++round) {
    const std::vector<Encoded> tokens = overlapping(random, 1 + random.below(8), 4);
    std::vector<Example> examples = examples_of(tokens);
    std::set<Numbers> prefixes, predicted;
    for (const Example& example : examples) {
      for (const Answer& answer : example.answers) {
        Numbers text;
        for (const Token token : example.prompt) {
          text.push_back(token);
          prefixes.insert(text);
        }
        for (size_t index = 0; index < answer.size(); ++index) {
          prefixes.insert(text);
          text.push_back(answer[index]);
          if (answer.weights.empty() || answer.weights[index] != 0) predicted.insert(text);
        }
      }
    }
    const Stream stream = Collator().collate(batch_of(examples));
    const std::vector<Numbers> texts = texts_of(stream);
    std::multiset<Numbers> made;
    for (size_t index = 0; const int64_t place : stream.scored_tokens) {
      Numbers text = texts.at(place);
      text.push_back(stream.targets.at(index++));
      made.insert(text);
    }
    CAPTURE(round);
    CHECK(std::ranges::equal(std::multiset(texts.begin(), texts.end()), prefixes));
    CHECK(std::ranges::equal(made, predicted));
  }
}

TEST_CASE("a stream's shape is known without building it, and a padded shape holds it") {
  Random random(3, 0);
  for (int round = 0; round < 300; ++round) {
    const std::vector<Encoded> tokens = overlapping(random, 1 + random.below(9), 3);
    std::vector<Example> examples = examples_of(tokens);
    const Collator collator{{}, round % 4 > 0, round % 3 == 0, Padding::longest, 0, 0, round % 5 == 0};
    const Batch batch = collator.arrange(batch_of(examples));
    const Stream stream = collator.collate(batch);
    Shape shape{.scored = std::ssize(stream.targets),
                .examples = stream.examples(),
                .answers = most_answers(examples),
                .terms = std::ssize(stream.cells)};
    for (const Sequence& sequence : sequences_of(stream.segments))
      shape.add_sequence(sequence.length, sequence.length + sequence.prefix_length());
    CHECK(collator.measure(batch) == shape);
    CHECK(shape.tokens == std::ssize(stream.tokens));
    CHECK(collator.padded_shape(batch).holds(shape));
  }
}

/// The keys that a call of varlen attention shows to one query, apart from those that stand for none.
Numbers keys_seen(const VarlenCall<Numbers>& call, int64_t query, bool is_causal, int64_t no_key) {
  const size_t end = std::ranges::upper_bound(call.query_offsets, query) - call.query_offsets.begin();
  const int64_t hidden = is_causal ? call.query_offsets.at(end) - 1 - query : 0;
  Numbers keys(call.key_tokens.begin() + call.key_offsets.at(end - 1),
               call.key_tokens.begin() + call.key_offsets.at(end) - hidden);
  REQUIRE(!keys.empty());
  std::erase(keys, no_key);
  return keys;
}

TEST_CASE("the two calls of varlen attention show each token its text, once") {
  Random random(4, 0);
  int64_t trunks = 0;
  for (int round = 0; round < 150; ++round) {
    const std::vector<Encoded> tokens = overlapping(random, 1 + random.below(14), 5);
    std::vector<Example> examples = examples_of(tokens);
    const Collator collator{.least_trunk = round % 4};
    const Shape shape = collator.measure(batch_of(examples));
    const Stream stream = collator.collate(batch_of(examples));
    const auto packing = pack(sequences_of(stream.segments), stream.trunks, shape);
    Numbers all_keys = packing.own.key_tokens;
    all_keys.insert(all_keys.end(), packing.trunks.key_tokens.begin(), packing.trunks.key_tokens.end());
    CAPTURE(round);
    for (int64_t place = 0; const Numbers& text : texts_of(stream)) {
      Numbers seen = keys_seen(packing.trunks, place, false, shape.tokens);
      REQUIRE(packing.has_trunk[place] == (seen.empty() ? 0 : 1));
      std::ranges::copy(keys_seen(packing.own, place, true, shape.tokens), std::back_inserter(seen));
      for (int64_t position = 0; const int64_t key : seen) REQUIRE(stream.positions[key] == position++);
      REQUIRE(std::ranges::equal(seen, text, {}, [&](int64_t key) { return stream.tokens[key]; }));
      const auto copies = std::span(packing.copies)
                              .first(packing.copy_offsets[place + 1])
                              .subspan(packing.copy_offsets[place]);
      REQUIRE(std::ssize(copies) == std::ranges::count(all_keys, place));
      REQUIRE(std::ranges::all_of(copies, [&](int64_t copy) { return all_keys[copy] == place; }));
      ++place;
    }
    trunks += shape.trunks;
  }
  CHECK(trunks > 50);
}

/// Pairs of 10 tokens each, behind `roots` system prompts of 100 tokens that take turns.
std::vector<Encoded> behind_system_prompts(Token pairs, Token roots) {
  std::vector<Encoded> tokens;
  for (Token pair = 0; pair < pairs; ++pair) {
    Tokens prompt(100, pair % roots);
    prompt.resize(106, 10 + pair);
    tokens.push_back({prompt, {{1, 1, 1}, {2, 2, 2}}});
  }
  return tokens;
}

TEST_CASE("a long root's keys are copied once for all its leaves") {
  const std::vector<Encoded> tokens = behind_system_prompts(20, 1);
  std::vector<Example> examples = examples_of(tokens);
  const Shape shape = Collator{.least_trunk = 50}.measure(batch_of(examples));
  CHECK((shape.trunks == 1 && shape.trunk_keys == 100));
  CHECK(shape.keys == 100 + 40 * 8);
}

TEST_CASE("a step is cut and shared out so that each system prompt is run as few times as can be") {
  const std::vector<Encoded> tokens = behind_system_prompts(48, 3);
  std::vector<Example> examples = examples_of(tokens);
  EpochSampler sampler(examples, 48, false, 0);
  const auto roots_run = [&](int64_t micro_tokens, int64_t shared_tokens, int64_t ranks) {
    const Sharing sharing({.limits = {48, 48, micro_tokens, ranks, shared_tokens}, .least_trunk = 50},
                          sampler, 1);
    CHECK(sharing.tokens_alone == int64_t{96} * 108);
    return (sharing.tokens_run - int64_t{48} * 10) / 100;
  };
  CHECK(roots_run(400, 0, 1) == 3);
  CHECK(roots_run(180, 0, 1) == 6);
  CHECK(roots_run(120, 1000, 1) == 3);
  CHECK(roots_run(400, 0, 3) == 3);
  CHECK(roots_run(400, 0, 6) == 6);
  // Only a shared prefix lets a micro-batch grow.
  const Collator apart{.limits = {48, 48, 250, 1, 1000}, .share_prefix = false};
  CHECK(apart.cut(sampler.step(1)).size() == 48);
}

TEST_CASE("a prompt's pairs stay in one micro-batch and on one rank, unless there are too many") {
  std::vector<Encoded> tokens;
  for (Token pair = 0; pair < 24; ++pair) tokens.push_back({Tokens(10, pair % 8), {{1, 1}, {2 + pair, 2}}});
  std::vector<Example> examples = examples_of(tokens);
  const Batch step = batch_of(examples);
  // A prompt's three pairs take 14 rows.
  const Collator collator{{24, 24, 40, 2}};
  for (const Batch& share : collator.balance(step)) {
    CHECK(collator.measure(share).tokens == 56);
    for (const BatchView batch : collator.cut(share)) CHECK(batch.size() == 6);
  }
  for (Example& example : examples) example.prompt = examples[0].prompt;
  for (const Batch& share : collator.balance(step)) CHECK(share.size() >= 8);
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
    CHECK(collator.measure(batch).keys <= BatchSize::kMostKeysPerToken * 80);
}

TEST_CASE("grouped by prompt, an epoch takes every pair once, with a prompt's together") {
  std::vector<Example> examples(30);
  for (int64_t row = 0; Example& example : examples) {
    example.prompt_key = row % 7;
    example.row = row++;
  }
  CHECK(rows_of(EpochSampler(examples, 6, false, 0, true).step(1)) == Numbers{0, 7, 14, 21, 28, 1});
  EpochSampler sampler(examples, 30, true, 0, true);
  const Batch first = sampler.step(1);
  CHECK(sampler.step(2) != first);
  CHECK(sampler.step(1) == first);
  CHECK(std::ranges::is_permutation(first, batch_of(examples)));
  Batch prompts = first;
  prompts.erase(std::ranges::unique(prompts, {}, &Example::prompt_key).begin(), prompts.end());
  CHECK(prompts.size() == 7);
}

TEST_CASE("a micro-batch behind a trunk keeps to the limits on keys and on sequences") {
  const std::vector<Encoded> tokens = behind_system_prompts(300, 1);
  std::vector<Example> examples = examples_of(tokens);
  const Collator collator{.limits = {.effective = 300,
                                     .micro_pairs = 300,
                                     .micro_tokens = 3200,
                                     .keys_per_token = 2,
                                     .tokens_per_sequence = 32},
                          .least_trunk = GENERATE(0, 50)};
  const Batch step = batch_of(examples);
  const std::vector<BatchView> batches = collator.cut(step);
  for (const BatchView batch : batches) {
    const Shape shape = collator.measure(batch);
    CHECK(shape.keys + shape.trunk_keys <= 6400);
    CHECK(shape.sequences <= 100);
  }
  CHECK(batches.size() == (collator.least_trunk > 0 ? 6 : 11));
}

}  // namespace
}  // namespace prefopt::test
