// The library's GPU path on CPU tensors: its dispatch, the emulated kernels, the attention stand-ins and the
// plans.

#include "cuda/emulator.h"
#include "support/tiny_model.h"
#include "train/selftest/selftest.h"

namespace prefopt::test {
namespace {

TEST_CASE("the GPU path passes the self-test that every CUDA run starts with") {
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  const ops::Kernels kernels = GENERATE(ops::Kernels::plain, ops::Kernels::cuda);
  emulator::settings() = {.reversed = type == at::kBFloat16};
  CHECK_NOTHROW(require_sound({type, kernels, true}, true, Model().spec));
}

TEST_CASE("a wrong kernel stops a run with advice") {
  emulator::settings() = {.most_blocks = 0};
  CHECK_THROWS_WITH(
      require_sound({at::kFloat, ops::Kernels::cuda, true}, false, Model().spec),
      ContainsSubstring("\"add + RMSNorm\" in fp32") && ContainsSubstring("training.fused_kernels=false"));
}

}  // namespace
}  // namespace prefopt::test
