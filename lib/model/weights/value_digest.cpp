#include "model/weights/value_digest.h"

#include <ATen/Parallel.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/stopwatch.h"

namespace prefopt {
namespace {

/// The digest of `values` as `Narrow`, or an empty string unless `Narrow` holds every value exactly.
template <class Narrow, class Wide>
std::string digest_if_exact(std::span<const Wide> values, const char* type) {
  if (!std::ranges::all_of(values, [](float value) { return static_cast<float>(Narrow(value)) == value; }))
    return "";
  std::vector<Narrow> narrowed(values.size());
  std::ranges::transform(values, narrowed.begin(), [](float value) { return Narrow(value); });
  return type + digest_of(bytes_in(narrowed));
}

/// Hashes a run of values in the first of bf16, fp16 and fp32 that holds them exactly.
std::string digest_of_run(const at::Tensor& piece, int64_t first, size_t count) {
  if (piece.scalar_type() == at::kBFloat16)
    return "BF16" + digest_of(bytes_in(std::span(piece.const_data_ptr<at::BFloat16>() + first, count)));
  if (piece.scalar_type() == at::kHalf) {
    const std::span values(piece.const_data_ptr<at::Half>() + first, count);
    const std::string digest = digest_if_exact<at::BFloat16>(values, "BF16");
    return digest.empty() ? "F16" + digest_of(bytes_in(values)) : digest;
  }
  const std::span values(piece.const_data_ptr<float>() + first, count);
  std::string digest = digest_if_exact<at::BFloat16>(values, "BF16");
  if (digest.empty()) digest = digest_if_exact<at::Half>(values, "F16");
  return digest.empty() ? "F32" + digest_of(bytes_in(values)) : digest;
}

}  // namespace

void ValueDigest::add(const at::Tensor& piece) {
  const Stopwatch stopwatch;
  std::vector<std::string> runs(divide_up(piece.numel(), kRunElements));
  at::parallel_for(0, std::ssize(runs), 1, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run)
      runs[run] = digest_of_run(piece, run * kRunElements,
                                std::min(kRunElements, piece.numel() - run * kRunElements));
  });
  for (const std::string& run : runs) whole_.add_bytes(run);
  seconds_ += stopwatch.seconds();
}

}  // namespace prefopt
