#include <ATen/ops/tensor.h>

#include "base/console/progress.h"
#include "base/random.h"
#include "config/options/config_file.h"
#include "train/reference.h"
#include "train/selftest/checks.h"
#include "train/trainer.h"

namespace prefopt::selftest {
namespace {

using Tensors = std::vector<at::Tensor>;
constexpr int64_t kVocabulary = 203;
constexpr const char* kOtherAttention = "the other training.precision, which uses another attention kernel";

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

/// Attention on a padded stream, so that empty sequences and unused keys are part of it.
Trial attend(Inputs& in, int64_t rows, const ops::Heads& heads) {
  const std::vector<Encoded> tokens = make_pairs(rows);
  std::vector<Example> pairs = examples_of(tokens);
  const Collator collator{.padding = Padding::longest};
  StreamTensors stream(collator.padded_shape(batch_of(pairs)), in.backend.options.device());
  stream.fill(collator.collate(batch_of(pairs)), 1);
  return {[=, backend = in.backend,
           qkv = in.stored({stream.shape.tokens, (heads.query + 2 * heads.key_value) * heads.width}),
           d_out = in.stored({stream.shape.tokens, heads.query * heads.width})] {
    const auto op = stream.attention(backend, heads);
    const ops::Attended attended = op->forward(qkv);
    return Tensors{attended.out, op->log_sums(attended), op->backward(d_out, qkv, attended)};
  }};
}

/// Checks attention and RoPE's backward on a padded trie, where two groups of pairs each share a long prefix.
Trial trie_attention(Inputs& in, int64_t rows, int64_t width) {
  const ops::Heads heads{.query = 4, .key_value = 2, .width = width % 64 == 0 ? 64 : 10};
  std::vector<Encoded> tokens;
  for (const Token root : {1, 2}) {
    for (Encoded& pair : make_pairs(rows / 2)) {
      pair.prompt.insert(pair.prompt.begin(), root * rows / 2, root);
      tokens.push_back(std::move(pair));
    }
  }
  tokens.push_back({{0}, {{1, 2}, {3}}});
  std::vector<Example> pairs = examples_of(tokens);
  const Collator collator{.least_trunk = in.backend.type() == at::kFloat ? 0 : 2};
  const Batch batch = batch_of(pairs);
  // The padding is the same with trunks as without.
  Shape room = collator.measure(batch);
  room.tokens += 3;
  room.trunks += collator.least_trunk;
  room.trunk_keys += collator.least_trunk;
  StreamTensors stream(enclosing(std::array{room, collator.measure(batch)}), in.backend.options.device());
  stream.fill(collator.collate(batch), 1);
  const at::Tensor frequencies = in.floats({heads.width % 32 == 0 ? heads.width / 2 : 3}).div(rows);
  return {[=, backend = in.backend,
           qkv = in.stored({stream.shape.tokens, (heads.query + 2 * heads.key_value) * heads.width}),
           d_out = in.stored({stream.shape.tokens, heads.query * heads.width})] {
    const auto op = stream.attention(backend, heads);
    const ops::Attended attended = op->forward(qkv);
    const ops::Angles angles = ops::rope_angles(stream.positions, frequencies, 1);
    return Tensors{attended.out, op->log_sums(attended),
                   op->backward_through_rope(backend.kernels, d_out, qkv, attended, angles)};
  }};
}

template <bool kSlides>
Trial attention(Inputs& in, int64_t rows, int64_t width) {
  return attend(
      in, rows,
      {.query = 4, .key_value = 2, .width = width % 64 == 0 ? 64 : 10, .window = kSlides ? 1 + rows / 3 : 0});
}

struct LossRecorder final : Hook {
  void on_step(const StepReport& report) override {
    if (report.skipped) throw RunError("its loss or gradient is not finite");
    losses.push_back(report.metrics.at("loss"));
  }
  void before_failure() override { throw std::bad_alloc(); }

  std::vector<double> losses;
};

/// Runs two SGD steps of two micro-batches each, so that a graph is replayed on new streams and new weights.
/// The model is a Llama. With `adapted` it is a Gemma, the most different family, under LoRA with dropout.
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
  const LoraConfig lora{.rank = 3, .alpha = 3, .targets = {}, .dropout = 0.1};
  LoadedModel model(spec, adapted ? std::optional(new_adapter_spec(lora, spec)) : std::nullopt, backend,
                    ShardSpec());
  model.base.randomize(0.1, 0, 1 - spec.norm.offset);
  if (model.adapter) model.adapter->randomize(0);
  const at::Tensor start = model.trained().values().clone();
  Config config = default_config();
  config.training.optimizer = OptimizerKind::sgd;
  config.training.lr_scheduler = LrScheduler::constant;
  config.training.warmup_steps = 0;
  config.training.compile_model = compile;
  const Collator collator{
      {4, 2, 1 << 20}, true, false, compile ? Padding::max_length : Padding::none, rows + 6};
  const std::vector<Encoded> tokens = make_pairs(rows);
  std::vector<Example> pairs = examples_of(tokens);
  SampledSteps source(std::make_unique<EpochSampler>(pairs, 4, false, 0), {config.training, 2, 0.05}, 2);
  Group alone;
  const WithheldLog quiet(true);
  Reference::Model reference{{model.decoder(), collator, alone}};
  Reference::score(reference, source.known_steps().first_uses(0, 1));
  LossRecorder recorder;
  RunState state;
  Trainer(config.training, Objective(config.objective),
          {.collator = collator, .memory = {.recomputed_layers = 1}}, model, source, alone)
      .train(state, std::array<Hook*, 1>{&recorder});
  return {at::tensor(recorder.losses), model.trained().values().sub(start)};
}

}  // namespace

std::vector<Check> stream_checks(bool compile) {
  const auto steps = [compile](bool adapted) {
    return [=](Inputs& in, int64_t rows, int64_t /*width*/) -> Trial {
      return {[=, backend = in.backend, in_graphs = compile && !in.is_oracle] {
        return train_briefly(backend, rows, in_graphs, adapted);
      }};
    };
  };
  constexpr double kCompounded = 5e-2;
  const std::string name = compile ? "steps in graphs" : "steps";
  const char* advice = compile ? "training.compile_model=false" : nullptr;
  return {{.name = "attention", .prepare = attention<false>, .advice = kOtherAttention},
          {.name = "attention, sliding", .prepare = attention<true>, .advice = kOtherAttention},
          {.name = "attention, shared trunks", .prepare = trie_attention, .advice = kOtherAttention},
          {name, steps(false), kCompounded, advice},
          {name + ", LoRA", steps(true), kCompounded, advice}};
}

Check long_attention_check(int64_t head_width, int64_t group_size, bool slides) {
  return {
      .name = fmt::format("attention, heads of {}", head_width),
      .prepare =
          [=](Inputs& in, int64_t /*rows*/, int64_t /*width*/) {
            return attend(
                in, 300,
                {.query = 2 * group_size, .key_value = 2, .width = head_width, .window = slides ? 150 : 0});
          },
      .advice = kOtherAttention};
}

}  // namespace prefopt::selftest
