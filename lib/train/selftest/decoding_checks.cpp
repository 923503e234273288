#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "base/random.h"
#include "model/loaded_model.h"
#include "model/ops/head/sampling.h"
#include "train/selftest/checks.h"

namespace prefopt::selftest {
namespace {

/// Draws from each row greedily, from the whole distribution, and from a nucleus.
Trial sampling(Inputs& in, int64_t rows, int64_t width) {
  constexpr int64_t kRows = 3;
  Random random(0, 0);
  std::vector<ops::Draw> draws;
  for (int64_t index = 0; index < std::min<int64_t>(rows, 2 * kRows); ++index)
    draws.push_back({index % kRows, random.uniform()});
  return {[=, kernels = in.backend.kernels, logits = in.stored({kRows, width}).mul_(2)] {
    std::vector<double> ids, log_probs;
    for (const auto& [temperature, top_p] : {std::pair{0.0, 1.0}, {1.0, 1.0}, {0.7, 0.9}}) {
      for (const auto [id, log_prob] : ops::pick_tokens(kernels, logits, draws, temperature, top_p)) {
        ids.push_back(id);
        log_probs.push_back(log_prob);
      }
    }
    return std::vector{at::tensor(ids), at::tensor(log_probs)};
  }};
}

/// The logits of a small model of that family. One prompt runs in two pieces, and then two texts continue it.
/// A third text starts meanwhile. The last passes have single tokens only, so a GPU replays a graph.
at::Tensor decode_briefly(const ops::Backend& backend, const Json& family, int64_t length,
                          int64_t head_width) {
  constexpr int64_t kVocabulary = 200, kPasses = 4;
  Json config{{"vocab_size", kVocabulary}, {"hidden_size", 64},        {"intermediate_size", 88},
              {"num_hidden_layers", 2},    {"num_attention_heads", 4}, {"num_key_value_heads", 2},
              {"head_dim", head_width}};
  config.update(family);
  const ModelSpec spec = parse_model_spec(config);
  LoadedModel model(spec, std::nullopt, backend);
  model.base.randomize(0.1, 0, 1 - spec.norm.offset);
  const Decoder decoder = model.decoder();

  Tokens ids(length + kPasses);
  for (Random random(0, 0); Token& id : ids) id = static_cast<Token>(random.below(kVocabulary));
  const TokenSpan tokens = ids;
  DecodingCache cache{3 * std::ssize(ids), 4};
  const auto text_in = [&](int64_t state) {
    DecodedText text{std::vector<int64_t>(ids.size()), state};
    std::iota(text.places.begin(), text.places.end(), state * std::ssize(ids));
    return text;
  };
  std::vector<at::Tensor> logits;
  const auto run = [&](const std::vector<Continuation>& texts) {
    logits.push_back(decoder.next_logits(texts, cache).clone());
  };

  DecodedText first = text_in(0), late = text_in(2);
  run({{&first, tokens.first(length / 2)}});
  run({{&first, tokens.subspan(length / 2, length - length / 2)}});
  DecodedText second = first;
  std::copy_n(text_in(1).places.begin(), kPasses, second.places.begin() + length);
  second.own_state = 1;
  first.own_state = 3;
  for (int64_t pass = 0; pass < kPasses; ++pass) {
    run({{&first, tokens.subspan(length + pass, 1)},
         {&late, tokens.last(pass == 0 ? 3 : 1)},
         {&second, tokens.subspan(pass, 1)}});
  }
  return at::cat(logits);
}

Check decoding_check(const std::string& name, const Json& family) {
  constexpr double kCompounded = 3e-2;
  return {name,
          [=](Inputs& in, int64_t rows, int64_t width) -> Trial {
            return {[=, backend = in.backend] {
              return std::vector{decode_briefly(backend, family, rows, width % 64 == 0 ? 64 : 12)};
            }};
          },
          kCompounded};
}

}  // namespace

std::vector<Check> decoding_checks() {
  constexpr double kExact = 1e-5;
  return {{"sampling", sampling, kExact},
          decoding_check("decoding", {{"model_type", "gemma3_text"},
                                      {"sliding_window", 5},
                                      {"sliding_window_pattern", 2},
                                      {"query_pre_attn_scalar", 24}})};
}

Check sink_decoding_check() {
  // Every token takes both experts, so that rounding cannot change the routing.
  return decoding_check("decoding, gpt-oss", {{"model_type", "gpt_oss"},
                                              {"sliding_window", 5},
                                              {"num_local_experts", 2},
                                              {"num_experts_per_tok", 2}});
}

Check recurrent_decoding_check() {
  return decoding_check(
      "decoding, DeltaNet",
      {{"model_type", "qwen3_5_text"},
       {"layer_types", {"linear_attention", "full_attention"}},
       {"rope_parameters", {{"rope_type", "default"}, {"rope_theta", 10000}, {"partial_rotary_factor", 0.5}}},
       {"linear_num_key_heads", 1},
       {"linear_num_value_heads", 2},
       {"linear_key_head_dim", 32},
       {"linear_value_head_dim", 16},
       {"linear_conv_kernel_dim", 4}});
}

}  // namespace prefopt::selftest
