#include "train/infer/generation.h"

#include "base/random.h"
#include "data/batch/sampler.h"
#include "support/families.h"
#include "support/one_text.h"
#include "support/ranks.h"
#include "support/tiny_model.h"
#include "train/infer/scoring.h"

namespace prefopt::test {
namespace {

/// Prompts of many lengths, of which one runs in two pieces and two are equal.
struct Prompts {
  explicit Prompts(int64_t vocabulary) {
    Random random(3, 0);
    for (const size_t length : {5, 1, 300, 17, 2, 40}) {
      Tokens& own = tokens.emplace_back(length);
      for (Token& id : own) id = static_cast<Token>(random.below(vocabulary));
    }
    tokens.push_back(tokens[0]);
    for (const Tokens& own : tokens) all.push_back({own, 1 + std::ssize(all) * 5 % 12});
    count_repeats(all);
  }

  std::vector<Tokens> tokens;
  std::vector<Prompt> all;
};

std::vector<Tokens> generate_all(const Generator& generator, std::span<const Prompt> prompts) {
  std::vector<Tokens> answers(prompts.size() * generator.samples);
  generator(prompts, {[&](int64_t number, const Generation& made, double /*seconds*/) {
              answers.at(number) = made.tokens;
            }});
  return answers;
}

Tokens every_seventh(int64_t vocabulary) {
  Tokens ids;
  for (Token id = 0; id < vocabulary; id += 7) ids.push_back(id);
  return ids;
}

TEST_CASE("a sample is the same in any batch, any order and any memory") {
  const std::string family = GENERATE("llama", "qwen3_5_text", "gemma4_text", "qwen3_moe", "gpt_oss", "lfm2");
  const ops::Kernels kernels = GENERATE(ops::Kernels::cpu, ops::Kernels::plain);
  CAPTURE(family, kernels);
  const ModelSpec spec = parse_model_spec(family_case(family)["config"]);
  Parameters parameters(spec.layout());
  parameters.randomize(0.3, 1, 1 - spec.norm.offset);
  const Decoder decoder(spec, parameters, {at::kFloat, kernels});
  const Tokenizer tokenizer(ModelSource(kTinyModel, "main", {}));
  const Prompts prompts(spec.vocabulary);
  Generator generator{decoder, tokenizer, every_seventh(spec.vocabulary), kUnlimitedBytes, {.temperature = 1},
                      3,       1};
  const std::vector<Tokens> alone = generate_all(generator, prompts.all);
  CHECK(std::set(alone.begin(), alone.end()).size() > alone.size() / 2);
  CHECK_FALSE(std::equal(alone.begin(), alone.begin() + 3, alone.end() - 3));

  for (const int64_t batch_size : {2, 5, 64}) {
    generator.batch_size = batch_size;
    CHECK(generate_all(generator, prompts.all) == alone);
  }
  CHECK(generate_all(generator, std::span(prompts.all).subspan(3)) ==
        std::vector(alone.begin() + 9, alone.end()));
  generator.bytes = 0;
  CHECK(generate_all(generator, prompts.all) == alone);
}

TEST_CASE("an episode's sampled log-probs are the trainer's, behind a common prefix and across replies") {
  const std::string family =
      GENERATE("llama", "qwen3_5_text", "gemma4_text", "qwen3_moe", "gpt_oss", "lfm2", "granite");
  CAPTURE(family);
  const ModelSpec spec = parse_model_spec(family_case(family)["config"]);
  Parameters parameters(spec.layout());
  parameters.randomize(0.05, 1, 1 - spec.norm.offset);
  const Decoder decoder(spec, parameters, {});
  const Tokenizer tokenizer(ModelSource(kTinyModel, "main", {}));
  Prompts prompts(spec.vocabulary);
  for (size_t index = 0; Tokens& tokens : prompts.tokens) {
    tokens.insert(tokens.begin(), 270, 3);
    prompts.all[index++] = {tokens, 30};
  }
  Generator generator{
      decoder, tokenizer, every_seventh(spec.vocabulary), kUnlimitedBytes, {.temperature = 0.7}, 2, 5};
  generator.shares_common_prefix = true;
  const auto sample = [&] {
    std::vector<Generation> answers(2 * prompts.all.size());
    generator(prompts.all, {.on_answer = [&](int64_t number, Generation made,
                                             double /*seconds*/) { answers[number] = std::move(made); },
                            .on_turn = [](int64_t number, TokenSpan /*turn*/) -> Generator::Reply {
                              if (number % 3 == 0) return {};
                              return [](int64_t room) { return room < 4 ? Tokens() : Tokens{4, 5, 6, 8}; };
                            }});
    return answers;
  };
  const std::vector<Generation> answers = sample();
  CHECK(std::ranges::count_if(
            answers, [](const Generation& made) { return std::ranges::count(made.weights, 0) >= 8; }) > 1);

  std::vector<Encoded> encoded;
  for (const Generation& made : answers)
    encoded.push_back({prompts.tokens[encoded.size() / 2], {made.tokens}, 0, {{made.weights}}});
  std::vector<Example> examples = examples_of(encoded);
  Group alone;
  const auto scores = Scorer(decoder, {.limits = {14, 14, 700}, .temperature = 0.7}, alone)
                          .score_batch(batch_of(examples), Scorer::Unit::token);
  for (size_t index = 0; const Generation& made : answers) {
    CHECK(made.tokens.size() <= 30);
    for (size_t token = 0, own = 0; token < made.tokens.size(); ++token) {
      if (made.weights.empty() || made.weights[token] == 1)
        CHECK(std::abs(made.log_probs[token] - scores[index].at(own++)) < 1e-4);
    }
    ++index;
  }

  if (!decoder.decodes_any_cut_alike()) return;
  generator.shares_common_prefix = false;
  generator.batch_size = 1;
  CHECK(std::ranges::equal(sample(), answers, {}, &Generation::log_probs, &Generation::log_probs));
}

TEST_CASE("a batch's greedy tokens are those of the likeliest logits of each text alone") {
  const Model model;
  const Decoder decoder(model.spec, model.parameters, {});
  const Tokenizer tokenizer(ModelSource(kTinyModel, "main", {}));
  const Prompts prompts(model.spec.vocabulary);
  for (size_t index = 0;
       const Tokens& answer : generate_all({decoder, tokenizer, {}, kUnlimitedBytes}, prompts.all)) {
    const Prompt& prompt = prompts.all[index++];
    REQUIRE(std::ssize(answer) == prompt.max_tokens);
    OneText text;
    for (TokenSpan news = prompt.tokens; const Token& next : answer) {
      CHECK(text.next_logits(decoder, news).argmax().item<Token>() == next);
      news = {&next, 1};
    }
  }
}

TEST_CASE("the samples of one prompt run together in memory that holds the prompt only once") {
  const Model model;
  const Decoder decoder(model.spec, model.parameters, {});
  const Tokenizer tokenizer(ModelSource(kTinyModel, "main", {}));
  const Tokens tokens(1000, 9);
  const DecodingBytes each = decoder.decoding_bytes(8 + DecodingBytes::piece_tokens(false));
  const int64_t bytes =
      each.scratch + 1003 * each.per_key + 16 * each.per_text + (1000 + 8 * 3) * each.per_row;
  std::vector<int64_t> heard;
  Generator{decoder, tokenizer, {}, bytes, {.temperature = 1}, 8}(
      std::array{Prompt{tokens, 4}},
      {[](int64_t, const Generation&, double) {}, [&](int64_t number, Token) { heard.push_back(number); }});
  REQUIRE(heard.size() == 32);
  CHECK(std::vector(heard.begin(), heard.begin() + 8) == std::vector<int64_t>{0, 1, 2, 3, 4, 5, 6, 7});
}

TEST_CASE("ranks split the prompts, and each gets the answers of one rank alone") {
  const Model model;
  const Decoder decoder(model.spec, model.parameters, {});
  const Tokenizer tokenizer(ModelSource(kTinyModel, "main", {}));
  const Prompts prompts(model.spec.vocabulary);
  const Generator generator{decoder,         tokenizer,          every_seventh(model.spec.vocabulary),
                            kUnlimitedBytes, {.temperature = 1}, 2};
  std::array<std::vector<Tokens>, 3> by_rank;
  on_ranks(3, [&](Group& group) {
    for (const auto& samples : generator.on_ranks(prompts.all, group, false)) {
      for (const Generation& made : samples) by_rank.at(group.rank()).push_back(made.tokens);
    }
  });
  for (const std::vector<Tokens>& answers : by_rank) CHECK(answers == generate_all(generator, prompts.all));
}

}  // namespace
}  // namespace prefopt::test
