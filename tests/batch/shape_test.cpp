#include "data/stream/shape.h"

#include "base/random.h"
#include "config/options/config_file.h"
#include "data/batch/collator.h"
#include "data/batch/sampler.h"
#include "data/dataset/dataset.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

std::vector<Shape> shapes_of(const Collator& collator, std::vector<Example>& examples) {
  EpochSampler sampler(examples, collator.limits.effective, true, 42);
  std::vector<Shape> shapes;
  for (int64_t number = 1; number <= sampler.steps_per_epoch(); ++number) {
    const Batch step = sampler.step(number);
    for (const BatchView batch : collator.cut(step)) shapes.push_back(collator.measure(batch));
  }
  return shapes;
}

std::vector<Encoded> random_pairs(Random& random) {
  std::vector<Encoded> examples(1 + random.below(200));
  for (Encoded& example : examples) {
    example.prompt.resize(1 + random.below(20));
    example.answers = {Tokens(1 + random.below(20)), Tokens(1 + random.below(20))};
  }
  return examples;
}

TEST_CASE("every policy's shape holds its stream, and padding alone") {
  Random random(3, 0);
  for (int round = 0; round < 40; ++round) {
    const std::vector<Encoded> tokens = random_pairs(random);
    std::vector<Example> examples = examples_of(tokens);
    const Collator collator{{9, 1 + round % 9, 10 + 10 * int64_t{round}},
                            round % 2 == 0,
                            round % 3 == 0,
                            round % 4 < 2 ? Padding::longest : Padding::max_length,
                            40};
    const Batch all = batch_of(examples);
    for (const BatchView batch : collator.cut(all)) {
      const Stream stream = collator.collate(batch);
      Shape built{.scored = std::ssize(stream.targets),
                  .examples = stream.examples(),
                  .answers = 2,
                  .terms = std::ssize(stream.cells)};
      for (const Sequence& sequence : sequences_of(stream.segments))
        built.add_sequence(sequence.length, sequence.prefix_length() + sequence.length);
      REQUIRE((built == collator.measure(batch)));
      const Shape padded = collator.padded_shape(batch);
      REQUIRE((padded.holds(built) && padded.holds({})));
      REQUIRE((batch.size() == 1 || padded.tokens <= collator.limits.micro_tokens));
    }
    const std::vector<Shape> streams =
        shapes_of({collator.limits, collator.share_prefix, collator.score_prompt}, examples);
    const std::vector<Shape> buckets = fit_length_buckets(streams, 0.3);
    REQUIRE(buckets.size() <= 16);
    REQUIRE(std::ranges::all_of(buckets, [](const Shape& bucket) { return bucket.holds({}); }));
    for (const Shape& stream : streams)
      REQUIRE(std::ranges::any_of(buckets, [&](const Shape& bucket) { return bucket.holds(stream); }));
  }
}

TEST_CASE("an epoch of hh-harmless needs at most 16 graphs, and little padding", "[data]") {
  const Tokenizer tokenizer(ModelSource(test_data("tokenizers/tinyllama"), "main", {}));
  const std::vector<std::string> overrides{"data.eval=null",
                                           "data.train=" + test_data("data/hh-harmless.train.jsonl.gz")};
  Dataset data = load_dataset(load_config(kTinyConfig, overrides), Encoder(tokenizer, 32000), 2048, 2);
  constexpr double kHeadCost = 49152.0 * 576 / (30 * 3538944);  // SmolLM2-135M's
  const auto [pairs, most_padding, most_waste] =
      GENERATE(table<int64_t, double, double>({{2, 0.10, 0.15}, {32, 0.03, 0.06}}));
  const std::vector<Shape> streams = shapes_of({{32, pairs, 4096}}, data.train);
  const std::vector<Shape> buckets = fit_length_buckets(streams, kHeadCost);
  Shape real;
  Shape run;
  for (const Shape& stream : streams) {
    const Shape& bucket =
        *std::ranges::find_if(buckets, [&](const Shape& shape) { return shape.holds(stream); });
    real.tokens += stream.tokens;
    real.scored += stream.scored;
    run.tokens += bucket.tokens;
    run.scored += bucket.scored;
  }
  const auto cost = [&](const Shape& shape, double head) {
    return static_cast<double>(shape.tokens) + head * static_cast<double>(shape.scored);
  };
  CHECK(buckets.size() <= 16);
  CHECK(1 - cost(real, 0) / cost(run, 0) < most_padding);
  CHECK(1 - cost(real, kHeadCost) / cost(run, kHeadCost) < most_waste);
}

}  // namespace
}  // namespace prefopt::test
