#include "data/batch/sampler.h"
#include "model/decoder.h"
#include "support/families.h"
#include "support/sums.h"
#include "support/tiny_model.h"
#include "support/tries.h"

namespace prefopt::test {
namespace {

ModelSpec trie_model(bool slides, bool has_reward_head) {
  return parse_model_spec({{"model_type", "mistral"},
                           {"architectures", Json::array({has_reward_head ? "MistralForSequenceClassification"
                                                                          : "MistralForCausalLM"})},
                           {"num_labels", 1},
                           {"sliding_window", slides ? Json(7) : Json()},
                           {"vocab_size", 9},
                           {"hidden_size", 32},
                           {"intermediate_size", 40},
                           {"num_hidden_layers", 2},
                           {"num_attention_heads", 4},
                           {"num_key_value_heads", 2}});
}

/// The families whose layers are of other kinds take turns, after the rounds of the plain one.
ModelSpec model_of_round(int round) {
  constexpr std::array kOthers{"qwen3_5_text",
                               "qwen3_5_moe_text",
                               "gemma4_text",
                               "gemma4_text, experts",
                               "granitemoehybrid, experts",
                               "qwen3_5",
                               "mistral3",
                               "gpt_oss",
                               "mixtral",
                               "lfm2"};
  if (round < 48) return trie_model(round % 3 == 0, round % 4 == 3);
  return parse_model_spec(family_case(kOthers[round % kOthers.size()])["config"]);
}

TEST_CASE("a random trie has the scores and the gradient of its texts one at a time") {
  Random random(5, 0);
  for (int round = 0; round < 90; ++round) {
    const bool adapts = round % 5 < 2;
    const ModelSpec spec = model_of_round(round);
    const bool has_reward_head = spec.head.has_reward_head();
    const LoraConfig lora{.rank = 3, .alpha = 3, .targets = {}, .dropout = spec.has_experts ? 0 : 0.3};
    LoadedModel model(spec, adapts ? std::optional(new_adapter_spec(lora, spec)) : std::nullopt, {},
                      ShardSpec());
    // Norms of narrow heads magnify rounding, unless the weights are small beside the residual stream.
    const double deviation = round < 48 ? 0.2 : 0.02;
    model.base.randomize(deviation, round, 1 - spec.norm.offset);
    soften_scores(model.base);
    if (adapts) model.trained().randomize(deviation, round);
    const Adapter* adapter = model.adapter ? &*model.adapter : nullptr;
    const std::vector<Encoded> tokens = overlapping(random, 1 + random.below(7), round % 8 == 0 ? 120 : 9);
    std::vector<Example> examples = examples_of(tokens);

    const Collator collator{.score_prompt = round % 4 == 1, .has_reward_head = has_reward_head};
    const Batch batch = batch_of(examples);
    Shape shape = round % 2 == 0 ? collator.measure(batch) : collator.padded_shape(batch);
    shape.answers += round % 2;
    StreamTensors stream(shape, at::kCPU);
    stream.fill(collator.collate(batch, round), 1);
    const at::Tensor d_scores = Draws()(stream.counts.sizes()).to(at::kDouble);
    const Decoder decoder(spec, model.base, {}, {.recomputed_layers = round % 11 % 3}, adapter);
    Decoder::Pass pass = decoder.forward(stream);
    const at::Tensor scores = sums_of(pass, stream);
    decoder.backward(stream, std::move(pass), through_sums(d_scores, stream));
    const at::Tensor gradient = model.trained().gradients().clone();

    model.trained().gradients().zero_();
    const Decoder plain(spec, model.base, {at::kFloat, ops::Kernels::plain}, {}, adapter);
    const at::Tensor expected = scores.new_zeros(scores.sizes());
    for (int64_t row = 0; row < std::ssize(examples); ++row) {
      for (int64_t column = 1; const Answer& answer : examples[row].answers) {
        Example alone = examples[row];
        alone.answers = {answer};
        StreamTensors own(collator.measure(Batch{&alone}), at::kCPU);
        own.fill(collator.collate(Batch{&alone}, round), 1);
        Decoder::Pass its_pass = plain.forward(own);
        const at::Tensor d_own = d_scores[row][column].repeat({1, 2});
        d_own[0][0] = column == 1 ? d_scores[row][0].item<double>() : 0;
        expected[row][0] = sums_of(its_pass, own)[0][0];
        expected[row][column++] = sums_of(its_pass, own)[0][1];
        plain.backward(own, std::move(its_pass), through_sums(d_own, own));
      }
    }
    CAPTURE(round);
    CHECK(error_of(scores, expected) < 1e-5);
    CHECK(stream.counts.ne(0).equal(expected.ne(0)));
    CHECK(error_of(gradient, model.trained().gradients()) < 1e-5);
  }
}

TEST_CASE("a loss by token gets each answer's own columns, also for the predictions that answers share") {
  const std::vector<Encoded> tokens{{{5, 6}, {{7, 8, 9}, {7, 8, 10}}, 0, {{}, {.weights = {1, 0, 2}}}}};
  std::vector<Example> examples = examples_of(tokens);
  const std::vector<TokenColumns> first{{1, -1, -2}, {2, -1, -2}, {3, -1, -2}},
      second{{10, -3, -4}, {20, -3, -4}, {30, -3, -4}};
  examples[0].answers[0].columns = first;
  examples[0].answers[1].columns = second;
  const StreamTensors stream = unpadded_tensors({}, batch_of(examples), at::kCPU);
  REQUIRE(stream.targets.equal(at::tensor({7, 8, 9, 10}, at::kLong)));

  // The gradient of the sum of weight × advantage × log-prob.
  const at::Tensor log_probs = at::tensor({-0.5F, -1.0F, -1.5F, -2.0F}).requires_grad_();
  const TokenScores scores(log_probs, stream);
  scores.sum_by_text(scores.values * stream.advantages).sum().backward();
  CHECK(log_probs.grad().equal(at::tensor({1.0F + 10, 2.0F, 3.0F, 2 * 30.0F})));
  CHECK(scores.sums()[0].equal(at::tensor({0.0, -3.0, -4.5})));
  CHECK(scores.sum_by_text(stream.old_log_probs)[0].equal(at::tensor({0.0, -3.0, -9.0})));
  CHECK(scores.sum_by_text(stream.reference_log_probs)[0].equal(at::tensor({0.0, -6.0, -12.0})));
}

TEST_CASE("a NaN in one privacy unit does not reach the next, though their texts begin alike") {
  const std::vector<Encoded> tokens{{{5, 6, 9}, {{7, 8}}}, {{5, 6}, {{7, 8}}}};
  std::vector<Example> examples = examples_of(tokens);
  examples[1].unit = 1;
  const StreamTensors stream = unpadded_tensors({}, batch_of(examples), at::kCPU);
  const ops::Heads heads{4, 2, 8};
  const at::Tensor qkv = Draws()({7, (heads.query + 2 * heads.key_value) * heads.width});
  qkv[2].fill_(NAN);
  const auto attention = stream.attention({}, heads);
  const ops::Attended attended = attention->forward(qkv);
  CHECK(attended.out.slice(0, 4).isfinite().all().item<bool>());
  CHECK(attention->backward(attended.out, qkv, attended).slice(0, 4).isfinite().all().item<bool>());
}

}  // namespace
}  // namespace prefopt::test
