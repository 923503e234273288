#include "model/footprint.h"

#include "base/arithmetic.h"
#include "data/batch/sampler.h"
#include "model/decoder.h"
#include "support/files.h"
#include "support/sums.h"
#include "support/watched_allocator.h"

namespace prefopt::test {
namespace {

TEST_CASE("the memory-efficient attention's backward pads every text to the longest") {
  const ModelSpec spec = parse_model_spec({{"model_type", "llama"},
                                           {"vocab_size", 64},
                                           {"hidden_size", 1024},
                                           {"intermediate_size", 64},
                                           {"num_hidden_layers", 1},
                                           {"num_attention_heads", 8}});
  const auto bytes = [&](at::ScalarType type, int64_t longest) {
    const Shape shape{.tokens = 8000, .scored = 1, .keys = 8000, .sequences = 41, .longest_keys = longest};
    return Footprint(spec, {type, true, true}, 0).of_training(shape, {}).total();
  };
  CHECK(bytes(at::kFloat, 4000) - bytes(at::kFloat, 200) == int64_t{41} * 3800 * 1024 * 4);
  CHECK(bytes(at::kBFloat16, 4000) == bytes(at::kBFloat16, 200));
}

TEST_CASE("a footprint is what the allocator sees", "[slow]") {
  const std::string family = GENERATE("llama", "gemma3_text", "olmo2", "qwen3_5_text", "qwen3_moe",
                                      "gemma4_text", "gpt_oss", "lfm2");
  const bool fused = GENERATE(true, false);
  Json config{{"model_type", family},        {"head_dim", 32},
              {"sliding_window", nullptr},   {"layer_types", std::vector<std::string>(6, "full_attention")},
              {"query_pre_attn_scalar", 24}, {"vocab_size", 3000},
              {"hidden_size", 128},          {"intermediate_size", 352},
              {"num_hidden_layers", 6},      {"num_attention_heads", 4},
              {"num_key_value_heads", 2}};
  if (family == "qwen3_5_text") {
    config.update(Json{{"layer_types", nullptr},
                       {"linear_num_key_heads", 2},
                       {"linear_num_value_heads", 4},
                       {"linear_key_head_dim", 32},
                       {"linear_value_head_dim", 32}});
  }
  if (family == "gpt_oss") config.update(Json{{"num_local_experts", 8}, {"intermediate_size", 128}});
  if (family == "lfm2") config.update(Json{{"layer_types", nullptr}, {"full_attn_idxs", {2, 4}}});
  if (family == "qwen3_moe")
    config.update(Json{{"num_experts", 8}, {"num_experts_per_tok", 4}, {"moe_intermediate_size", 64}});
  if (family == "gemma4_text") {
    config.update(Json{{"global_head_dim", 32},
                       {"num_kv_shared_layers", 2},
                       {"hidden_size_per_layer_input", 32},
                       {"vocab_size_per_layer_input", 3000},
                       {"final_logit_softcapping", 30}});
  }
  const ModelSpec spec = parse_model_spec(config);
  const Parameters parameters(spec.layout());
  const std::vector<Encoded> tokens{{Tokens(150, 1), {Tokens(90, 2), Tokens(60, 3)}}};
  std::vector<Example> examples = examples_of(tokens);
  const StreamTensors stream = unpadded_tensors({}, batch_of(examples), at::kCPU);
  const Adapter adapter(new_adapter_spec({.rank = 64, .alpha = {}, .targets = {}}, spec), at::kFloat);
  const bool adapts = fused && GENERATE(false, true);
  const Footprint footprint(spec, {at::kFloat, false, fused}, adapts ? adapter.spec.bottleneck_size() : 0);
  const WatchedAllocator allocator;
  for (const MemoryOptions& memory_options :
       {MemoryOptions(), MemoryOptions{3}, MemoryOptions{6}, MemoryOptions{6, kUnlimitedBytes, 100'000},
        MemoryOptions{0, 7'000'000}}) {
    const Decoder decoder(spec, parameters, {at::kFloat, fused ? ops::Kernels::cpu : ops::Kernels::plain},
                          memory_options, adapts ? &adapter : nullptr);
    const int64_t seen = WatchedAllocator::peak_of(
        [&] { decoder.backward(stream, decoder.forward(stream), through_sums(stream.counts, stream)); });
    const double share = ratio(seen, footprint.of_training(stream.shape, memory_options).total());
    CAPTURE(family, fused, adapts, memory_options.recomputed_layers, memory_options.stream_bytes,
            memory_options.logits_bytes);
    CHECK(share < 1.05);
    CHECK(share > 0.8);
    if (fused) CHECK(seen < memory_options.stream_bytes);
  }
}

TEST_CASE("flash attention's backward takes 128 float32 rows of queries for each sequence") {
  const ModelSpec spec = parse_model_spec({{"model_type", "llama"},
                                           {"vocab_size", 8},
                                           {"hidden_size", 256},
                                           {"intermediate_size", 64},
                                           {"num_hidden_layers", 2},
                                           {"num_attention_heads", 4}});
  const auto bytes = [&](int64_t sequences) {
    return Footprint(spec, {at::kBFloat16, true, true})
        .of_training({.tokens = 100, .scored = 10, .keys = 200, .sequences = sequences}, {})
        .total();
  };
  CHECK(bytes(12) - bytes(2) == int64_t{10} * 128 * 256 * 4);
}

}  // namespace
}  // namespace prefopt::test
