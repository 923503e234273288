// The library's GPU path on CPU tensors: its dispatch, the emulated kernels, the attention stand-ins and the
// plans.

#include "cuda/emulator.h"
#include "model/frozen_model.h"
#include "support/tiny_model.h"
#include "train/selftest/selftest.h"

namespace prefopt::test {
namespace {

TEST_CASE("the GPU path passes the self-test that every CUDA run starts with", "[slow]") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  const ops::Kernels kernels = GENERATE(ops::Kernels::plain, ops::Kernels::cuda);
  emulator::settings() = {.reversed = type == at::kBFloat16};
  CHECK_NOTHROW(require_sound({type, kernels, true}, true, Model().spec));
}

TEST_CASE("the GPU path decodes as the CPU does") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  emulator::settings() = {};
  const Model model;
  const FrozenModel frozen(model.spec, std::nullopt, {type, ops::Kernels::cuda, true});
  frozen.base.working().copy_(model.parameters.working());
  const std::array decoders{frozen.decoder(model.spec), Decoder(model.spec, model.parameters, {})};
  std::array<Decoder::Cache, 2> caches;
  for (const Tokens& news : {Tokens{5, 9, 300}, Tokens{7}}) {
    CHECK(error_of(decoders[0].next_logits(news, caches[0]), decoders[1].next_logits(news, caches[1])) <
          (type == at::kFloat ? 1e-5 : 3e-2));
  }
}

TEST_CASE("a wrong kernel stops a run with advice") {
  emulator::settings() = {.most_blocks = 0};
  CHECK_THROWS_WITH(
      require_sound({at::kFloat, ops::Kernels::cuda, true}, false, Model().spec),
      ContainsSubstring("\"add + RMSNorm\" in fp32") && ContainsSubstring("training.fused_kernels=false"));
}

}  // namespace
}  // namespace prefopt::test
