// Decoding on the emulated GPU path.

#include <ATen/ops/cat.h>

#include <numeric>

#include "cuda/emulator.h"
#include "model/loaded_model.h"
#include "support/families.h"
#include "support/sampling.h"
#include "support/tiny_model.h"
#include "train/infer/generation.h"

namespace prefopt::test {
namespace {

TEST_CASE("CUDA: a picked token and its log-prob follow their definition", "[slow]") {
  emulator::settings() = {.reversed = GENERATE(false, true), .most_blocks = 3};
  check_sampling(ops::Kernels::cuda, GENERATE(at::kFloat, at::kBFloat16), GENERATE(1, 7, 2053));
}

TEST_CASE("CUDA: attention to a KV cache follows its formula", "[slow]") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  const ops::Heads heads =
      GENERATE(ops::Heads{1, 1, 2}, ops::Heads{6, 2, 10}, ops::Heads{10, 2, 64, 0.2, 100},
               ops::Heads{2, 1, 96}, ops::Heads{1, 1, 256, 0.1, 3}, ops::Heads{3, 1, 512});
  emulator::settings() = {.reversed = heads.query % 2 == 1, .most_blocks = 2};
  const bool has_sinks = GENERATE(false, true);
  CAPTURE(type, heads.width, has_sinks);
  // The first two texts share their first rows. Rows that no text has are NaN.
  std::vector<int64_t> places(300);
  std::iota(places.begin(), places.end(), 0);
  Random(1, 0).shuffle(std::span(places));
  std::vector<int64_t> branch(places.begin(), places.begin() + 40);
  branch.insert(branch.end(), places.begin() + 210, places.begin() + 215);
  const std::span all(places);
  const std::vector<ops::CachedPiece> pieces{
      {0, 1, all.first(201)}, {1, 3, branch}, {4, 1, all.subspan(220, 1)}, {5, 2, all.subspan(230, 2)}};
  const int64_t queries = heads.query * heads.width, keys = heads.key_value * heads.width;
  Draws draws;
  const at::Tensor cache = draws({300, 2 * keys}).to(type), qkv = draws({7, queries + 2 * keys}).to(type);
  for (const int64_t unused : all.subspan(215)) cache[unused].fill_(NAN);

  Upload lists(at::empty({1 << 14}, at::kByte));
  const at::Tensor sinks = has_sinks ? draws({heads.query}).mul(3).to(type) : at::Tensor();
  const at::Tensor out =
      ops::CachedAttention(ops::Kernels::cuda, pieces, type, lists).attend(qkv, heads, cache, sinks);
  for (const auto& [begin, count, own] : pieces) {
    // Flash attention rounds its output to bf16, and the sinks then scale that, which rounds it again.
    const int roundings = has_sinks && count > 1 ? 2 : 1;
    for (int64_t token = begin, end = std::ssize(own) - count + 1; token < begin + count; ++token, ++end) {
      CHECK(cache[own[end - 1]].equal(qkv[token].slice(0, queries)));
      const std::vector<int64_t> seen(
          own.begin() + (heads.window > 0 ? std::max<int64_t>(end - heads.window, 0) : 0), own.begin() + end);
      const at::Tensor rows = cache.index_select(0, at::tensor(seen))
                                  .to(at::kDouble)
                                  .view({-1, 2, heads.key_value, heads.width})
                                  .repeat_interleave(heads.query / heads.key_value, 2);
      const at::Tensor query = qkv[token].slice(0, 0, queries).view({heads.query, -1});
      at::Tensor scores = (rows.select(1, 0) * query).sum(2, true) * heads.scale;
      if (sinks.defined()) scores = at::cat({scores, sinks.view({1, -1, 1})});
      const at::Tensor weights = scores.softmax(0).narrow(0, 0, rows.size(0));
      CHECK(error_of(out[token], (weights * rows.select(1, 1)).sum(0).flatten()) <
            (type == at::kFloat ? 1e-5 : roundings * 0x1p-8));
    }
  }
}

TEST_CASE("the GPU path samples what the CPU does, in any batch", "[slow]") {
  const std::string family = GENERATE("llama", "qwen3_5_moe_text", "gemma4_text", "gpt_oss", "lfm2");
  emulator::settings() = {};
  const ModelSpec spec = parse_model_spec(family_case(family)["config"]);
  Parameters parameters(spec.layout());
  parameters.randomize(0.3, 1, 1 - spec.norm.offset);
  const Tokenizer tokenizer(ModelSource(kTinyModel, "main", {}));
  const std::vector<Tokens> tokens{{5, 6, 7, 8, 9, 3, 4}, {2}};
  const auto sample = [&](ops::Kernels kernels, int64_t batch_size) {
    const Decoder decoder(spec, parameters, {at::kFloat, kernels, kernels == ops::Kernels::cuda});
    std::vector<Generation> answers(4);
    Generator{decoder, tokenizer, {}, kUnlimitedBytes, {1, 0.9}, 2, batch_size}(
        std::array{Prompt{tokens[0], 2}, Prompt{tokens[1], 3}},
        {[&](int64_t number, Generation made, double /*seconds*/) { answers.at(number) = std::move(made); }});
    return answers;
  };
  const std::vector<Generation> expected = sample(ops::Kernels::cpu, 1);
  for (size_t index = 0; const Generation& made : sample(ops::Kernels::cuda, 3)) {
    CAPTURE(family, index);
    CHECK(made.tokens == expected[index].tokens);
    CHECK(error_of(at::tensor(made.log_probs), at::tensor(expected[index++].log_probs)) < 1e-4);
  }
}

}  // namespace
}  // namespace prefopt::test
