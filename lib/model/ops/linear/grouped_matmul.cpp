#include "model/ops/linear/grouped_matmul.h"

#include <ATen/ops/_grouped_mm.h>

#include "base/arithmetic.h"
#include "model/ops/cpu/gemm.h"
#include "model/ops/cpu/launch.h"
#include "model/ops/linear/matmul.h"

namespace prefopt::ops {
namespace {

cuda::StridedMatrices strided(const at::Tensor& matrices) {
  return {matrices.data_ptr(), matrices.dim() == 3 ? matrices.stride(0) : 0, matrices.stride(-2),
          matrices.stride(-1)};
}

cuda::GroupedGemm describe_gemm(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                                const Routing& routing, bool accumulate, double scale) {
  const auto is_dense = [](const at::Tensor& matrix, int along) {
    return matrix.size(along) == 1 || matrix.stride(along) == 1;
  };
  TORCH_CHECK(right.dim() == 3 ? is_dense(left, 1) && (right.stride(1) == 1 || is_dense(right, 2))
                               : is_dense(left, 0) && is_dense(right, 1),
              "a grouped GEMM needs dense rows or columns");
  return {static_cast<int>(routing.experts()),
          raw<int>(routing.first_rows()),
          static_cast<int>(left.size(0)),
          static_cast<int>(right.size(-1)),
          static_cast<int>(left.size(1)),
          strided(left),
          strided(right),
          strided(out),
          static_cast<float>(scale),
          accumulate};
}

/// Whether LibTorch has a kernel for this product that is faster than ours, and does not wait for the device.
bool suits_libtorch(const at::Tensor& x, const at::Tensor& matrices) {
  constexpr int64_t kLeastSide = 64;
  constexpr int64_t kMostGroups = 1023;
  const auto fits = [](const at::Tensor& factor) {
    return factor.size(-1) >= kLeastSide && factor.size(-1) % 8 == 0 &&
           reinterpret_cast<uintptr_t>(factor.data_ptr()) % 16 == 0;
  };
  const int capability = cuda::compute_capability();
  return (capability == 9 || capability == 10) && x.scalar_type() == at::kBFloat16 &&
         matrices.size(0) <= kMostGroups && fits(x) && fits(matrices) && x.is_contiguous() &&
         (matrices.is_contiguous() || matrices.mT().is_contiguous());
}

double flops_of(const at::Tensor& x, int64_t macs) { return 2 * static_cast<double>(x.size(0) * macs); }

}  // namespace

void for_experts(Kernels kernels, const at::Tensor& x, const Routing& routing, int64_t macs,
                 const std::function<void(const ExpertRows&)>& body) {
  const TimedOp timed("GEMM", flops_of(x, macs));
  const int* const first_rows = raw<int>(routing.first_rows());
  std::vector<ExpertRows> groups;
  for (int64_t expert = 0; expert < routing.experts(); ++expert) {
    if (const int64_t count = first_rows[expert + 1] - first_rows[expert]; count > 0)
      groups.push_back({expert, first_rows[expert], count});
  }
  std::ranges::stable_sort(groups, std::greater(), &ExpertRows::count);
  // Small GEMMs run faster side by side than each on all threads, unless one would keep the others waiting.
  auto small = groups.begin();
  const bool runs_parallel =
      kernels == Kernels::cpu && (x.scalar_type() == at::kFloat || cpu::has_native_bf16());
  for (; small != groups.end() && (!runs_parallel || 2 * small->count * at::get_num_threads() > x.size(0));
       ++small)
    body(*small);
  cpu::for_each_dynamic(groups.end() - small,
                        BatchInvariance::inherited_by([&](int64_t index) { body(small[index]); }));
}

void grouped_matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& x,
                         const at::Tensor& matrices, const Routing& routing, bool accumulate, double scale) {
  const int64_t macs = x.size(1) * out.size(1);
  if (kernels == Kernels::cuda) {
    const TimedOp timed("GEMM", flops_of(x, macs));
    cuda::multiply_grouped_rows(context_of(x), describe_gemm(out, x, matrices, routing, accumulate, scale));
    return;
  }
  for_experts(kernels, x, routing, macs, [&](const ExpertRows& rows) {
    matmul_into(kernels, rows(out), rows(x), matrices[rows.expert], accumulate, scale);
  });
}

void multiply_some_experts(const at::Tensor& out, const at::Tensor& x, const at::Tensor& matrices,
                           const Routing& routing, int64_t first) {
  const TimedOp timed("GEMM",
                      flops_of(x, x.size(1) * out.size(1)) * ratio(matrices.size(0), routing.experts()));
  cuda::GroupedGemm gemm = describe_gemm(out, x, matrices, routing, false, 1);
  gemm.groups = static_cast<int>(matrices.size(0));
  gemm.offsets += first;
  cuda::multiply_grouped_rows(context_of(x), gemm);
}

at::Tensor grouped_matmul(Kernels kernels, const at::Tensor& x, const at::Tensor& matrices,
                          const Routing& routing) {
  if (kernels == Kernels::cuda && suits_libtorch(x, matrices)) {
    const TimedOp timed("GEMM", flops_of(x, x.size(1) * matrices.size(2)));
    // LibTorch takes the ends of the groups.
    return at::_grouped_mm(x, matrices, routing.first_rows().slice(0, 1));
  }
  at::Tensor out = x.new_empty({x.size(0), matrices.size(2)});
  grouped_matmul_into(kernels, out, x, matrices, routing, false);
  return out;
}

void add_grouped_gradients(Kernels kernels, const at::Tensor& sums, const at::Tensor& d_out,
                           const at::Tensor& x, const Routing& routing) {
  if (!sums.is_contiguous() && sums.mT().is_contiguous()) {
    add_grouped_gradients(kernels, sums.mT(), x, d_out,
                          routing);  // NOLINT(readability-suspicious-call-argument): the transpose
    return;
  }
  const int64_t macs = x.size(1) * d_out.size(1);
  if (kernels == Kernels::cuda) {
    const TimedOp timed("GEMM", flops_of(x, macs));
    TORCH_CHECK(sums.scalar_type() == at::kFloat, "gradients are summed in float32");
    // The kernel's tiles may be narrow, but not flat. So a flat result is computed as its transpose.
    const bool is_flat = d_out.size(1) < std::min<int64_t>(x.size(1), 64);
    cuda::multiply_grouped_depths(context_of(x),
                                  is_flat ? describe_gemm(sums.mT(), x.t(), d_out, routing, true, 1)
                                          : describe_gemm(sums, d_out.t(), x, routing, true, 1));
    return;
  }
  for_experts(kernels, x, routing, macs, [&](const ExpertRows& rows) {
    matmul_into(kernels, sums[rows.expert], rows(d_out).t(), rows(x), true);
  });
}

}  // namespace prefopt::ops
