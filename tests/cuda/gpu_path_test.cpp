// The library's GPU path on CPU tensors: its dispatch, the emulated kernels, the attention stand-ins and the
// graphs.

#include "cuda/emulator.h"
#include "data/batch/sampler.h"
#include "model/families/quantization.h"
#include "model/loaded_model.h"
#include "support/divergence.h"
#include "support/families.h"
#include "support/one_text.h"
#include "support/quantized.h"
#include "support/recurrence.h"
#include "support/sums.h"
#include "support/tiny_model.h"
#include "train/selftest/selftest.h"

namespace prefopt::test {
namespace {

TEST_CASE("the GPU path passes the self-test that every CUDA run starts with", "[slow]") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  const ops::Kernels kernels = GENERATE(ops::Kernels::plain, ops::Kernels::cuda);
  emulator::settings() = {.reversed = type == at::kBFloat16, .compute_capability = 9};
  ModelSpec spec = Model().spec;
  spec.is_recurrent = spec.has_experts = true;
  choose_quantization(spec, Quantize::nf4);
  Config config;
  config.model.teacher = "self";
  TrainingConfig& training = config.training;
  training.optimizer = OptimizerKind::adamw_8bit;
  training.offload = Offload::optimizer;
  training.compile_model = true;
  CHECK_NOTHROW(check_kernels({type, kernels, true}, config, spec));
}

TEST_CASE("the GPU path decodes as the CPU does") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  emulator::settings() = {};
  const Model model;
  const LoadedModel frozen(model.spec, std::nullopt, {type, ops::Kernels::cuda, true});
  frozen.base.working().copy_(model.parameters.working());
  const std::array decoders{frozen.decoder(), Decoder(model.spec, model.parameters, {})};
  std::array<OneText, 2> texts;
  for (const Tokens& news : {Tokens{5, 9, 300}, Tokens{7}}) {
    CHECK(error_of(texts[0].next_logits(decoders[0], news), texts[1].next_logits(decoders[1], news)) <
          (type == at::kFloat ? 1e-5 : 3e-2));
  }
}

TEST_CASE("CUDA: the convolution and the delta rule follow their formulas along any tree", "[slow]") {
  Random random(4, 0);
  for (int round = 0; round < 8; ++round) {
    emulator::settings() = {.reversed = round % 2 == 1, .most_blocks = 3};
    const at::ScalarType type = round % 3 == 2 ? at::kBFloat16 : at::kFloat;
    CAPTURE(round);
    check_convolution(ops::Kernels::cuda, type, random);
    check_delta_rule(ops::Kernels::cuda, type, random);
  }
  check_roots_stay_apart(ops::Kernels::cuda);
}

TEST_CASE("CUDA: the divergence from a teacher and its gradient follow their formulas") {
  emulator::settings() = {.reversed = GENERATE(false, true), .most_blocks = 1};
  check_divergence(ops::Kernels::cuda, GENERATE(at::kFloat, at::kBFloat16));
}

TEST_CASE("CUDA: codes of 4 and 8 bits decode by their formula") {
  emulator::settings() = {.reversed = GENERATE(false, true), .most_blocks = 2};
  check_decoding(ops::Kernels::cuda);
}

TEST_CASE("the GPU path trains each kind of layer as the CPU does", "[slow]") {
  const std::string name =
      GENERATE("qwen3_5_moe_text", "gemma4_text", "gemma4_text, experts", "ministral3", "gpt_oss", "lfm2");
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  emulator::settings() = {};
  const ModelSpec spec = parse_model_spec(family_case(name)["config"]);
  const std::vector<Encoded> tokens{{{5, 6, 7, 2, 9, 11}, {{8, 9}, {10, 11, 12}}}};
  std::vector<Example> examples = examples_of(tokens);
  const StreamTensors stream = unpadded_tensors({}, batch_of(examples), at::kCPU);
  const auto run = [&](const ops::Backend& backend) {
    LoadedModel model(spec, std::nullopt, backend, ShardSpec());
    model.base.randomize(0.05, 0, 1 - spec.norm.offset);
    soften_scores(model.base);
    Decoder::Pass pass = model.decoder().forward(stream);
    const at::Tensor scores = sums_of(pass, stream);
    model.decoder().backward(stream, std::move(pass), through_sums(stream.counts, stream));
    return std::pair(scores, model.base.gradients());
  };
  const auto [scores, gradient] = run({type, ops::Kernels::cuda, true});
  const auto [expected_scores, expected_gradient] = run({});
  CAPTURE(name, type);
  CHECK(error_of(scores, expected_scores) < (type == at::kFloat ? 1e-5 : 1e-2));
  CHECK((gradient - expected_gradient).norm().item<double>() <
        (type == at::kFloat ? 1e-4 : 5e-2) * expected_gradient.norm().item<double>());
}

TEST_CASE("a wrong kernel stops a run with advice") {
  emulator::settings() = {.most_blocks = 0};
  CHECK_THROWS_WITH(
      check_kernels({at::kFloat, ops::Kernels::cuda, true}, {}, Model().spec),
      ContainsSubstring("\"add + RMSNorm\" in fp32") && ContainsSubstring("training.fused_kernels=false"));
}

}  // namespace
}  // namespace prefopt::test
