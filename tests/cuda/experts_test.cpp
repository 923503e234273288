// The grouped GEMMs on the emulator, against a float64 product for each group.

#include <ATen/ops/tensor.h>

#include "cuda/emulator.h"
#include "model/ops/linear/grouped_matmul.h"
#include "support/tensors.h"

namespace prefopt::test {
namespace {

TEST_CASE("CUDA: grouped GEMMs equal a product for each group", "[slow]") {
  const at::ScalarType type = GENERATE(at::kBFloat16, at::kFloat);
  // Each kind of tile, with whole packs and without, and depths of less and more than the pipeline holds.
  const auto [inputs, outputs] =
      GENERATE(table<int64_t, int64_t>({{1, 1}, {16, 136}, {200, 16}, {3, 67}, {136, 72}, {75, 131}}));
  const bool is_transposed = GENERATE(false, true);
  emulator::settings() = {.reversed = is_transposed == (inputs % 2 == 0),
                          .most_blocks = 3,
                          .compute_capability = is_transposed ? 9 : 12};
  CAPTURE(type, inputs, outputs, is_transposed);

  const std::vector<int64_t> counts{0, 131, 1, 0, 0, 19, 0};
  const int64_t experts = std::ssize(counts), rows = 151;
  const ops::Routing routing(ops::Kernels::cuda,
                             at::arange(experts).repeat_interleave(at::tensor(counts)).unsqueeze(1), experts);
  Draws draws;
  const at::Tensor x = draws({rows, inputs}).to(type), d_out = draws({rows, outputs}).to(type);
  const at::Tensor matrices = is_transposed ? draws({experts, outputs, inputs}).to(type).mT()
                                            : draws({experts, inputs, outputs}).to(type);
  const at::Tensor earlier = draws({experts, outputs, inputs});
  const at::Tensor product = x.new_empty({rows, outputs}, at::kDouble), gradient = earlier.to(at::kDouble);
  for (int64_t expert = 0, first = 0; expert < experts; first += counts[expert++]) {
    const auto own = [&](const at::Tensor& all) {
      return all.narrow(0, first, counts[expert]).to(at::kDouble);
    };
    own(product).copy_(own(x).mm(matrices[expert].to(at::kDouble)));
    gradient[expert].add_(own(d_out).t().mm(own(x)));
    if (counts[expert] == 0) matrices[expert].fill_(NAN);
  }

  const double limit = type == at::kFloat ? 1e-6 : 0x1p-8;
  CHECK(error_of(ops::grouped_matmul(ops::Kernels::cuda, x, matrices, routing), product) < limit);
  // The columns beside the result must stay as they are.
  const at::Tensor wider = x.new_full({rows, outputs + 8}, NAN), out = wider.narrow(1, 0, outputs);
  ops::grouped_matmul_into(ops::Kernels::cuda, out, x, matrices, routing, false, 2);
  CHECK(error_of(out, 2 * product) < limit);
  ops::grouped_matmul_into(ops::Kernels::cuda, out.copy_(d_out), x, matrices, routing, true, -0.5);
  CHECK(error_of(out, d_out.to(at::kDouble) - 0.5 * product) < limit);
  CHECK(wider.slice(1, outputs).isnan().all().item<bool>());
  ops::add_grouped_gradients(ops::Kernels::cuda, earlier, d_out, x, routing);
  CHECK(error_of(earlier, gradient) < 1e-6);
}

}  // namespace
}  // namespace prefopt::test
