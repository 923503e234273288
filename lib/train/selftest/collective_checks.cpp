#include "train/selftest/collective_checks.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include "base/quantities.h"
#include "base/stopwatch.h"

namespace prefopt {
namespace {

struct Collectives {
  /// The elements of each rank's part: a prime, and enough for the libraries to cut it into segments.
  static constexpr int64_t kPart = 300'007;

  /// A rank's test values: small whole numbers, so that bf16 holds them and their float32 sums are exact.
  [[nodiscard]] at::Tensor values_of(int rank) const {
    return at::arange(kPart * group.size(), at::TensorOptions(device).dtype(at::kLong))
        .add(37 * rank)
        .remainder(251)
        .to(at::kFloat);
  }
  [[nodiscard]] at::Tensor total() const {
    at::Tensor sum = values_of(0);
    for (int rank = 1; rank < group.size(); ++rank) sum.add_(values_of(rank));
    return sum;
  }
  [[nodiscard]] at::Tensor own_part(const at::Tensor& whole) const {
    return whole.narrow(0, group.rank() * kPart, kPart);
  }

  [[nodiscard]] bool all_reduce() const {
    const at::Tensor whole = values_of(group.rank());
    Collective latest;
    for (const at::Tensor& bucket : whole.chunk(7)) latest = group.all_reduce(bucket);
    latest.wait();
    return whole.equal(total());
  }

  [[nodiscard]] bool reduce_scatter() const {
    const at::Tensor whole = values_of(group.rank());
    group.reduce_scatter(whole, own_part(whole)).wait();
    return own_part(whole).equal(own_part(total()));
  }

  [[nodiscard]] bool all_gather() const {
    const at::Tensor expected = values_of(0).to(at::kBFloat16);
    const at::Tensor whole = expected.new_zeros(expected.sizes());
    group.all_gather_into(whole, own_part(whole).copy_(own_part(expected))).wait();
    return whole.equal(expected);
  }

  [[nodiscard]] bool broadcast() const {
    const at::Tensor whole = values_of(group.rank());
    group.broadcast_into(whole).wait();
    return whole.equal(values_of(0));
  }

  /// Checks an all-to-all with uneven counts, some of them 0.
  [[nodiscard]] bool all_to_all() const {
    const auto count = [](int from, int to) { return int64_t{(from + 2 * to + 1) % 3} * 1009; };
    const auto message = [&](int from, int to) { return values_of(from).narrow(0, to, count(from, to)); };
    std::vector<at::Tensor> sent, expected;
    std::vector<int64_t> sent_counts, expected_counts;
    for (int other = 0; other < group.size(); ++other) {
      sent_counts.push_back(sent.emplace_back(message(group.rank(), other)).numel());
      expected_counts.push_back(expected.emplace_back(message(other, group.rank())).numel());
    }
    const at::Tensor arrived = at::cat(expected).fill_(-1);
    group.all_to_all(arrived, at::cat(sent), sent_counts, expected_counts).wait();
    return arrived.equal(at::cat(expected));
  }

  /// An all-reduce's bus bandwidth, as nccl-tests counts it: the bytes that cross each link in a second.
  [[nodiscard]] double bus_bandwidth() const {
    constexpr int64_t kElements = int64_t{1} << 24;
    constexpr int kRuns = 5;
    const at::Tensor bucket = at::zeros({kElements}, device);
    group.all_reduce(bucket).wait();
    const Stopwatch stopwatch;
    for (int run = 0; run < kRuns; ++run) group.all_reduce(bucket).wait();
    return kRuns * static_cast<double>(bucket.nbytes()) / stopwatch.seconds() * 2 * (group.size() - 1) /
           group.size();
  }

  Group& group;
  at::Device device;
};

}  // namespace

bool print_collective_checks(std::ostream& out, Group& group, at::Device device, bool bandwidth) {
  const Collectives collectives{group, device};
  out << fmt::format("collectives of {} over {}\n", counted(group.size(), "rank"), group.backend_name());
  bool all_right = true;
  for (const auto& [name, check] : {std::pair{"all-reduce", &Collectives::all_reduce},
                                    {"reduce-scatter", &Collectives::reduce_scatter},
                                    {"all-gather", &Collectives::all_gather},
                                    {"broadcast", &Collectives::broadcast},
                                    {"all-to-all", &Collectives::all_to_all}}) {
    const std::vector<int> wrong = ranks_without(group, (collectives.*check)());
    all_right &= wrong.empty();
    out << fmt::format("{:<26}{}\n", name,
                       wrong.empty() ? "ok" : fmt::format("FAILED on rank {}", fmt::join(wrong, ", ")));
  }
  if (bandwidth)
    out << fmt::format("an all-reduce of 67 MB: {:.1f} GB/s of bus bandwidth\n",
                       collectives.bus_bandwidth() / 1e9);
  out.flush();
  return all_right;
}

std::vector<int> ranks_without(Group& group, bool success) {
  std::vector<int> ranks;
  for (int rank = 0; const bool theirs : group.all_gather(success)) {
    if (!theirs) ranks.push_back(rank);
    ++rank;
  }
  return ranks;
}

}  // namespace prefopt
