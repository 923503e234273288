#include "support/libtorch.h"
// LibTorch's headers come after that one.
#include <ATen/ATen.h>

#include "train/audit/leave_one_out.h"

namespace prefopt::test {
namespace {

TEST_CASE("leave-one-out predictions equal those of a regression that is fitted without each row") {
  constexpr int64_t kRows = 24;
  at::manual_seed(1);
  for (const int64_t width : {6, 60}) {
    at::Tensor features = at::randn({kRows, width});
    features /= features.norm(2, 1, true);
    const at::Tensor labels = features.select(1, 0).add(at::randn({kRows}), 0.1).sign();
    // The best of the same ridges, in float64.
    at::Tensor expected;
    for (int power = -2; power <= 10; ++power) {
      const at::Tensor predictions = at::empty({kRows});
      for (int64_t row = 0; row < kRows; ++row) {
        const at::Tensor others = features.to(at::kDouble);
        others[row].zero_();
        const at::Tensor weights =
            at::linalg_solve(others.t().mm(others).add(at::eye(width), std::exp2(power)),
                             others.t().mv(labels.to(at::kDouble)));
        predictions[row] = features[row].to(at::kDouble).dot(weights);
      }
      if (!expected.defined() ||
          predictions.dist(labels).item<double>() < expected.dist(labels).item<double>())
        expected = predictions;
    }
    const LeaveOneOut fit(features, labels);
    CHECK(fit.predictions.dist(expected).item<double>() < 1e-3);
    // A row harms its own opposite.
    CHECK(fit.harm_to(features.narrow(0, 0, 1), labels.narrow(0, 0, 1).neg())[0].item<double>() > 0);
  }
}

}  // namespace
}  // namespace prefopt::test
