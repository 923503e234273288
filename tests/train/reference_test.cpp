#include "train/reference.h"

#include <set>

#include "base/os/machine.h"
#include "support/one_text.h"
#include "support/ranked.h"
#include "support/ranks.h"
#include "support/tiny_model.h"
#include "train/known_scores.h"
#include "train/score_cache.h"

namespace prefopt::test {
namespace {

TEST_CASE("the reference is asked for each distinct text once") {
  const std::vector<Encoded> tokens = ranked();
  std::vector<Example> examples = examples_of(tokens);
  KnownScores known;
  examples[0].reference_logps = {-1, -2};
  known.learn(examples[0]);
  std::vector<Example> unknown = known.unknown_in(batch_of(std::span(examples).subspan(1)));
  REQUIRE(unknown.size() == 2);
  CHECK(Collator().collate(batch_of(unknown)).targets == std::vector<int64_t>{3, 4, 8, 8, 9});
  unknown[1].reference_logps = {-3};
  known.learn(unknown[1]);
  known.fill(examples[3]);
  CHECK(examples[3].reference_logps == std::vector<double>{-2, -3});
}

TEST_CASE("cached scores come back exactly or not at all") {
  const std::vector<Encoded> tokens = ranked();
  std::vector<Example> examples = examples_of(tokens);
  const Batch all = batch_of(examples);
  const std::string key = score_cache_key("a", cut_into_batches(all, 2));
  CHECK(std::set{key, score_cache_key("b", cut_into_batches(all, 2)),
                 score_cache_key("a", cut_into_batches(all, 3)),
                 score_cache_key("a", cut_into_batches(Collator().arrange(all), 2))}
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

TEST_CASE("the reference shares no score between two privacy units") {
  const std::vector<Encoded> tokens = ranked();
  std::vector<Example> examples = examples_of(tokens);
  examples[3].unit = 1;
  CHECK(KnownScores().unknown_in(batch_of(examples)).size() == 4);
}

TEST_CASE("examples with any number of answers are scored, cached and checkpointed") {
  const Model model;
  const std::vector<Encoded> tokens{{{5, 6}, {{7, 8}}},
                                    {{5, 6}, {{9}, {7, 8}, {10, 11, 12}, {13, 14}}},
                                    {{15}, {{16, 17}, {18}}},
                                    {{19, 20}, {{21}, {22, 23}, {24}}}};
  const auto scores_of = [](const Dataset& data) {
    std::vector<double> all;
    for (const Example& example : data.train)
      std::ranges::copy(example.reference_logps, std::back_inserter(all));
    return all;
  };
  const Decoder decoder(model.spec, model.parameters, {});
  const Scratch scratch;
  const auto score = [&](Group& group, const Decoder& with, const std::optional<fs::path>& saved = {}) {
    Dataset data;
    data.train = examples_of(tokens);
    EpochSampler sampler(data.train, 2, false, 0);
    RunState state;
    Reference reference(data, sampler, 2, state);
    if (saved) reference.restore(*saved);
    if (!saved)
      reference.score_with({{with, {{2, 2, 100, group.size()}}, group}, "the tiny model"},
                           Reference::When::now);
    if (group.leads() && !saved) scratch.write("scores", reference.serialize());
    return scores_of(data);
  };
  std::array<std::vector<double>, 2> ranks;
  on_ranks(2, [&](Group& group) { ranks.at(group.rank()) = score(group, decoder); });
  CHECK(ranks[0] == ranks[1]);
  REQUIRE(ranks[0].size() == 10);

  for (size_t index = 0; const auto& [prompt, answers, key, marks, facts, conversation] : tokens) {
    for (const Tokens& answer : answers) {
      OneText text;
      double expected = 0;
      for (TokenSpan news = prompt; const Token& next : answer) {
        expected += text.next_logits(decoder, news).log_softmax(0)[next].item<double>();
        news = {&next, 1};
      }
      CHECK(std::abs(ranks[0][index++] / expected - 1) < 1e-5);
    }
  }
  // Weights of zero would give other scores, so these come from the checkpoint's file and from the cache.
  const Parameters zeros(model.spec.layout());
  Group alone;
  CHECK(score(alone, {model.spec, zeros, {}}, scratch.path("scores")) == ranks[0]);
  CHECK(score(alone, {model.spec, zeros, {}}) == ranks[0]);
}

}  // namespace
}  // namespace prefopt::test
