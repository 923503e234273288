#include <ATen/ops/tensor.h>

#include "base/random.h"
#include "config/config_file.h"
#include "infer/scoring.h"
#include "optim/optimizer.h"
#include "train/selftest/checks.h"
#include "train/step_runner.h"

namespace prefopt::selftest {
namespace {

using Tensors = std::vector<at::Tensor>;
constexpr int64_t kVocabulary = 203;

/// Four pairs of different lengths, up to about `rows` each. One has an answer of a single token.
std::vector<Encoded> make_pairs(int64_t rows) {
  Random random(0, 0);
  const auto text = [&](int64_t length) {
    Tokens tokens(length);
    for (Token& token : tokens) token = static_cast<Token>(random.below(kVocabulary));
    return tokens;
  };
  std::vector<Encoded> pairs(4);
  for (int64_t index = 0; Encoded& pair : pairs) {
    pair.prompt = text(1 + rows / (2 + index));
    pair.answers = {text(2 + index), text(1 + index * rows / 4)};
    ++index;
  }
  return pairs;
}

/// On a padded stream, so that empty sequences and unused keys are part of it.
Trial attend(Inputs& in, int64_t rows, const ops::Heads& heads) {
  const std::vector<Encoded> tokens = make_pairs(rows);
  std::vector<Example> pairs = examples_of(tokens);
  const Collator collator{.padding = Padding::longest};
  StreamTensors stream(collator.classic_shape(batch_of(pairs)), 3, in.backend.options.device());
  stream.fill(collator.collate(batch_of(pairs)), 1);
  return {[=, backend = in.backend,
           qkv = in.stored({stream.shape.rows, (heads.query + 2 * heads.key_value) * heads.width}),
           d_out = in.stored({stream.shape.rows, heads.query * heads.width})] {
    const auto op = stream.attention(backend, heads);
    const ops::Attended attended = op->forward(qkv);
    return Tensors{attended.out, op->backward(d_out, qkv, attended)};
  }};
}

template <bool kSlides>
Trial attention(Inputs& in, int64_t rows, int64_t width) {
  return attend(
      in, rows,
      {.query = 4, .key_value = 2, .width = width % 64 == 0 ? 64 : 10, .window = kSlides ? 1 + rows / 3 : 0});
}

/// Two steps of SGD, each of two micro-batches, so that a plan is replayed on other streams and other
/// weights. The model is a llama, or else a gemma, which differs from it the most, under an adapter with
/// dropout.
Tensors train_briefly(const ops::Backend& backend, int64_t rows, bool compile, bool adapted) {
  const ModelSpec spec = parse_model_spec({{"model_type", adapted ? "gemma3_text" : "llama"},
                                           {"head_dim", 16},
                                           {"sliding_window", 5},
                                           {"sliding_window_pattern", 2},
                                           {"query_pre_attn_scalar", 24},
                                           {"vocab_size", kVocabulary},
                                           {"hidden_size", 64},
                                           {"intermediate_size", 88},
                                           {"num_hidden_layers", 2},
                                           {"num_attention_heads", 4},
                                           {"num_key_value_heads", 2}});
  Parameters base(spec.layout(), backend.options,
                  adapted ? Parameters::Use::frozen : Parameters::Use::trained);
  base.randomize(0.1, 0, 1 - spec.norm_offset);
  const Adapter adapter(new_adapter_spec({.rank = 3, .alpha = 3, .targets = {}, .dropout = 0.1}, spec),
                        backend.options);
  adapter.randomize(0);
  const Parameters& parameters = adapted ? adapter.parameters : base;
  const at::Tensor start = parameters.values().clone();
  Config config = default_config();
  config.training.optimizer = "sgd";
  const Objective objective(config.objective);
  const Collator collator{
      {4, 2, 1 << 20}, true, false, compile ? Padding::max_length : Padding::none, rows + 6};
  const Decoder decoder(spec, base, backend, {.recomputed_layers = 1}, adapted ? &adapter : nullptr);
  Optimizer optimizer(config.training, parameters, backend.kernels);
  StepRunner runner(collator, decoder, objective, {compile});
  const std::vector<Encoded> tokens = make_pairs(rows);
  std::vector<Example> pairs = examples_of(tokens);
  const Batch step = batch_of(pairs);
  Group alone;
  Scorer{decoder, collator, alone}.score_reference({&step, 1});
  std::vector<double> losses;
  for (int round = 0; round < 2; ++round) {
    runner.accumulate(step, round, {});
    losses.push_back(runner.take_metrics(step)["loss"].get<double>());
    optimizer.step(0.05, optimizer.gradient_norm().item<double>());
  }
  return {at::tensor(losses), parameters.values().sub(start)};
}

}  // namespace

std::vector<Check> stream_checks(bool compile) {
  const auto steps = [compile](bool adapted) {
    return [=](Inputs& in, int64_t rows, int64_t /*width*/) -> Trial {
      return {[=, backend = in.backend, planned = compile && !in.is_oracle] {
        return train_briefly(backend, rows, planned, adapted);
      }};
    };
  };
  constexpr double kCompounded = 5e-2;
  const std::string name = compile ? "planned steps" : "steps";
  return {{"attention", attention<false>},
          {"attention, sliding", attention<true>},
          {name, steps(false), kCompounded},
          {name + ", LoRA", steps(true), kCompounded}};
}

Check long_attention_check(int64_t head_width, int64_t group_size, bool slides) {
  return {fmt::format("attention, heads of {}", head_width),
          [=](Inputs& in, int64_t /*rows*/, int64_t /*width*/) {
            return attend(
                in, 300,
                {.query = 2 * group_size, .key_value = 2, .width = head_width, .window = slides ? 150 : 0});
          }};
}

}  // namespace prefopt::selftest
