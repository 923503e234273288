// The library's GPU path on CPU tensors: its dispatch, the emulated kernels, the attention stand-ins and the
// graphs.

#include "cuda/emulator.h"
#include "model/loaded_model.h"
#include "selftest/selftest.h"
#include "support/tiny_model.h"

namespace prefopt::test {
namespace {

TEST_CASE("the GPU path passes the self-test that every CUDA run starts with", "[slow]") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  const ops::Kernels kernels = GENERATE(ops::Kernels::plain, ops::Kernels::cuda);
  emulator::settings() = {.reversed = type == at::kBFloat16};
  CHECK_NOTHROW(check_kernels({type, kernels, true}, true, Model().spec));
}

TEST_CASE("the GPU path decodes as the CPU does") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  emulator::settings() = {};
  const Model model;
  const LoadedModel frozen(model.spec, std::nullopt, {type, ops::Kernels::cuda, true});
  frozen.base.working().copy_(model.parameters.working());
  const std::array decoders{frozen.decoder(), Decoder(model.spec, model.parameters, {})};
  std::array<Decoder::Cache, 2> caches;
  for (const Tokens& news : {Tokens{5, 9, 300}, Tokens{7}}) {
    CHECK(error_of(decoders[0].next_logits(news, caches[0]), decoders[1].next_logits(news, caches[1])) <
          (type == at::kFloat ? 1e-5 : 3e-2));
  }
}

TEST_CASE("a wrong kernel stops a run with advice") {
  emulator::settings() = {.most_blocks = 0};
  CHECK_THROWS_WITH(
      check_kernels({at::kFloat, ops::Kernels::cuda, true}, false, Model().spec),
      ContainsSubstring("\"add + RMSNorm\" in fp32") && ContainsSubstring("training.fused_kernels=false"));
}

}  // namespace
}  // namespace prefopt::test
