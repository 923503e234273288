// What one layer asks of a GPU, forward and backward or in decoding. Each figure is the difference between a
// model of three layers and one of two. The models have the proportions of real ones.

#include <numeric>

#include "config/options/config_file.h"
#include "cuda/emulator.h"
#include "cuda/meter.h"
#include "data/batch/sampler.h"
#include "model/families/quantization.h"
#include "model/loaded_model.h"
#include "model/ops/head/sampling.h"
#include "support/files.h"
#include "support/tiny_model.h"
#include "train/infer/generation.h"
#include "train/objective/metric_sums.h"
#include "train/objective/objective.h"

namespace prefopt::test {
namespace {

constexpr int64_t kHidden = 256;
ops::Backend emulated_gpu() { return {at::kBFloat16, ops::Kernels::cuda, true}; }

enum class LayerType : uint8_t { dense, gemma4, delta_net, experts, gpt_oss, lfm2 };
enum class Tuning : uint8_t { full, lora, qlora };

/// The sizes that must not change the number of calls.
struct Load {
  int64_t texts = 2;
  int64_t tokens = 16;  ///< of each prompt and each answer
  int64_t experts = 16;
};

ModelSpec budget_model(LayerType type, int64_t layers, int64_t experts) {
  Json config{{"model_type", "llama"},       {"vocab_size", 64},
              {"hidden_size", kHidden},      {"intermediate_size", 4 * kHidden},
              {"num_hidden_layers", layers}, {"num_attention_heads", 4},
              {"num_key_value_heads", 1},    {"head_dim", 64}};
  std::vector<std::string> kinds(layers,
                                 type == LayerType::gemma4 ? "sliding_attention" : "linear_attention");
  kinds.back() = "full_attention";
  if (type == LayerType::gemma4) {
    config.update({{"model_type", "gemma4_text"},
                   {"layer_types", kinds},
                   {"sliding_window", 8},
                   {"vocab_size_per_layer_input", 64},
                   {"hidden_size_per_layer_input", 24},
                   {"global_head_dim", 128},
                   {"final_logit_softcapping", 30}});
  } else if (type == LayerType::delta_net) {
    config.update({{"model_type", "qwen3_5_text"},
                   {"layer_types", kinds},
                   {"linear_num_key_heads", 2},
                   {"linear_num_value_heads", 4},
                   {"linear_key_head_dim", 104},
                   {"linear_value_head_dim", 104},
                   {"linear_conv_kernel_dim", 4}});
  } else if (type == LayerType::experts) {
    config.update({{"model_type", "qwen3_moe"},
                   {"num_attention_heads", 8},
                   {"num_experts", experts},
                   {"num_experts_per_tok", 8},
                   {"moe_intermediate_size", 96},
                   {"norm_topk_prob", true}});
  } else if (type == LayerType::gpt_oss) {
    config.update({{"model_type", "gpt_oss"},
                   {"num_attention_heads", 6},
                   {"sliding_window", 8},
                   {"num_local_experts", experts},
                   {"intermediate_size", kHidden}});
  } else if (type == LayerType::lfm2) {
    config.update({{"model_type", "lfm2"}, {"full_attn_idxs", {1}}, {"block_auto_adjust_ff_dim", false}});
  }
  return parse_model_spec(config);
}

Cost training_cost(ModelSpec spec, Tuning tuning, const Load& load) {
  if (tuning == Tuning::qlora) choose_quantization(spec, Quantize::nf4);
  const LoraConfig lora{.rank = 8, .alpha = 8, .targets = {}, .dropout = 0};
  const LoadedModel model(spec,
                          tuning == Tuning::full ? std::nullopt : std::optional(new_adapter_spec(lora, spec)),
                          emulated_gpu(), ShardSpec());
  std::vector<Encoded> pairs;
  for (Token first = 0; first < load.texts; ++first)
    pairs.push_back({Tokens(load.tokens, first), {Tokens(load.tokens, 1), Tokens(load.tokens, 2)}});
  std::vector<Example> examples = examples_of(pairs);
  const StreamTensors stream = unpadded_tensors({}, batch_of(examples), at::kCPU);
  const Decoder decoder = model.decoder();
  const at::Tensor d_predictions = stream.targets.to(at::kFloat);
  return measure_cost([&] { decoder.backward(stream, decoder.forward(stream), d_predictions); });
}

struct PassCosts {
  Cost prompts;
  Cost tokens;
};

PassCosts decoding_costs(const ModelSpec& spec, const Load& load) {
  const LoadedModel model(spec, std::nullopt, emulated_gpu());
  const Decoder decoder = model.decoder();
  const int64_t length = 2 * load.tokens + 1;
  DecodingCache cache{load.texts * length, load.texts};
  std::vector<DecodedText> texts;
  for (int64_t number = 0; number < load.texts; ++number) {
    std::vector<int64_t>& places =
        texts.emplace_back(DecodedText{std::vector<int64_t>(length), number}).places;
    std::iota(places.begin(), places.end(), number * length);
  }
  const auto pass = [&](const Tokens& news) {
    std::vector<Continuation> all;
    for (DecodedText& text : texts) all.push_back({&text, news});
    return measure_cost([&] {
      ops::pick_tokens(ops::Kernels::cuda, decoder.next_logits(all, cache),
                       std::vector<ops::Draw>(load.texts), 1, 0.9);
    });
  };
  pass(Tokens(load.tokens));  // It allocates the cache.
  return {pass(Tokens(load.tokens)), pass(Tokens(1))};
}

TEST_CASE("a layer's training stays within its budget of calls, waits and bytes", "[slow]") {
  using enum LayerType;
  using enum Tuning;
  // The bytes are counted in copies of the residual stream.
  const auto [name, type, tuning, most_calls, most_copies] =
      GENERATE(table<std::string, LayerType, Tuning, int64_t, int64_t>({
          {"dense, full", dense, full, 35, 98},
          {"dense, LoRA", dense, lora, 60, 98},
          {"dense, QLoRA", dense, qlora, 75, 98},
          {"Gemma 4, LoRA", gemma4, lora, 110, 124},
          {"DeltaNet, LoRA", delta_net, lora, 140, 230},
          {"experts, full", experts, full, 140, 180},
          {"experts, LoRA", experts, lora, 140, 180},
          {"experts, QLoRA", experts, qlora, 140, 180},
          {"gpt-oss, full", gpt_oss, full, 140, 180},
          {"gpt-oss, LoRA", gpt_oss, lora, 140, 180},
          {"gpt-oss, QLoRA", gpt_oss, qlora, 140, 180},
          {"LFM2, full", lfm2, full, 55, 105},
          {"LFM2, LoRA", lfm2, lora, 70, 105},
      }));
  emulator::settings() = {.compute_capability = GENERATE(8, 9)};
  const auto of_layer = [&](const Load& load) {
    return training_cost(budget_model(type, 3, load.experts), tuning, load) -
           training_cost(budget_model(type, 2, load.experts), tuning, load);
  };
  const Load load;
  const Cost cost = of_layer(load), longer = of_layer({.tokens = 2 * load.tokens});
  const int64_t copies = (longer - cost).bytes / (load.texts * 3 * load.tokens * kHidden * 2);
  CAPTURE(name, emulator::settings().compute_capability);
  CHECK(cost.calls <= most_calls);
  CHECK(cost.waits == 0);
  CHECK(copies <= most_copies);
  CHECK(longer.calls == cost.calls);
  CHECK(of_layer({.texts = 2 * load.texts}).calls == cost.calls);
  if (type == experts || type == gpt_oss) CHECK(of_layer({.experts = 2 * load.experts}).calls == cost.calls);
}

TEST_CASE("a layer's decoding stays within its budget of calls, and a pass waits once", "[slow]") {
  using enum LayerType;
  const auto [name, type, most_calls] =
      GENERATE(table<std::string, LayerType, int64_t>({{"dense", dense, 12},
                                                       {"DeltaNet", delta_net, 30},
                                                       {"Gemma 4", gemma4, 30},
                                                       {"experts", experts, 40},
                                                       {"gpt-oss", gpt_oss, 40},
                                                       {"LFM2", lfm2, 20}}));
  emulator::settings() = {};
  const auto of_layers = [&](int64_t layers, const Load& load) {
    return decoding_costs(budget_model(type, layers, load.experts), load);
  };
  const PassCosts shallow = of_layers(2, {}), deep = of_layers(3, {});
  CAPTURE(name);
  CHECK((deep.tokens - shallow.tokens).calls <= most_calls);
  // Flash attention takes a call, and three that gather its inputs and scatter its output.
  CHECK((deep.prompts - shallow.prompts).calls <= most_calls + 4);
  for (const Load& load : {Load(), Load{.texts = 20}, Load{.tokens = 32}, Load{.experts = 32}}) {
    const auto [prompts, tokens] = of_layers(2, load);
    CHECK(prompts.calls == shallow.prompts.calls);
    CHECK(tokens.calls == shallow.tokens.calls);
    CHECK(prompts.waits == 1);
    CHECK(tokens.waits == 1);
    CHECK(tokens.downloaded_bytes == load.texts * static_cast<int64_t>(sizeof(ops::PickedToken)));
  }
}

TEST_CASE("GRPO's loss never waits, and its calls do not grow with the episodes") {
  emulator::settings() = {};
  ObjectiveConfig config = default_config().objective;
  config.algo = GENERATE(Algo::grpo, Algo::rloo);
  config.beta = 0.1;
  config.importance = Importance::sequence;
  const auto cost_of = [&](Token episodes) {
    std::vector<Encoded> encoded;
    for (Token first = 0; first < episodes; ++first) encoded.push_back({Tokens(8, 1), {Tokens(8, first)}});
    std::vector<Example> examples = examples_of(encoded);
    const StreamTensors stream = unpadded_tensors({}, batch_of(examples), at::kCPU);
    const at::Tensor predictions = stream.targets.to(at::kFloat).neg();
    MetricSums sums(at::kCPU);
    return measure_cost(
        [&] { sums.add(Objective(config).differentiate(predictions, stream).losses, stream.weights); });
  };
  CHECK(cost_of(2).waits == 0);
  CHECK(cost_of(2).calls <= 120);
  CHECK(cost_of(16).calls == cost_of(2).calls);
}

TEST_CASE("episodes go on from their cache after a reply, in no more passes than one has tokens", "[slow]") {
  emulator::settings() = {};
  const LoadedModel model(budget_model(LayerType::dense, 1, 0), std::nullopt, emulated_gpu());
  model.base.working().zero_();
  const Decoder decoder = model.decoder();
  const Tokenizer tokenizer(ModelSource(kTinyModel, "main", {}));
  const Tokens prompt(20, 1);
  // Every greedy token is 0, and so ends a turn. Three turns and two replies fill an episode.
  Generator generator{decoder, tokenizer, {0}, kUnlimitedBytes, {}, 2};
  generator.shares_common_prefix = true;
  const Generator::Reply reply = [](int64_t room) { return room < 2 ? Tokens() : Tokens{4, 5}; };
  const std::vector<Prompt> prompts(GENERATE(2, 6), {prompt, 7});
  int passes = 0;
  generator(prompts, {.on_answer = [](int64_t, const Generation& made,
                                      double) { CHECK(made.tokens == Tokens{0, 4, 5, 0, 4, 5, 0}); },
                      .is_interrupted = [&] { return ++passes > 100; },
                      .on_turn = [&](int64_t, TokenSpan) -> const Generator::Reply& { return reply; }});
  CHECK(passes <= 7);
}

}  // namespace
}  // namespace prefopt::test
