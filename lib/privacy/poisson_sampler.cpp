#include "privacy/poisson_sampler.h"

#include <algorithm>

namespace prefopt {
namespace {

std::vector<int64_t> draw_units(const Keystream& stream, int64_t units, double rate) {
  // Rounded down, so that no unit is likelier than was accounted for.
  const auto threshold = static_cast<uint64_t>(rate / kUniformStep);
  constexpr int64_t kChunk = 1 << 12;
  std::vector<uint64_t> words(kChunk);
  std::vector<int64_t> drawn;
  for (int64_t unit = 0; unit < units; ++unit) {
    if (unit % kChunk == 0) stream.fill(unit / kBlockWords, words);
    if (words[unit % kChunk] >> kUniformShift < threshold) drawn.push_back(unit);
  }
  return drawn;
}

}  // namespace

Keystream::Key make_key(const PrivacyPlan& plan, std::string_view purpose, int rank) {
  if (!plan.insecure_seed) return Keystream::secret_key();
  return Keystream::key_from(fmt::format("{} {} {}", *plan.insecure_seed, purpose, rank));
}

PoissonSampler::PoissonSampler(std::span<Example> examples, const PrivacyPlan& plan, Group& group)
    : by_unit_(batch_of(examples)),
      units_(plan.units),
      batch_(plan.batch),
      rate_(plan.spending.sample_rate),
      key_(make_key(plan, "sampling", group.rank())),
      group_(group) {
  std::ranges::stable_sort(by_unit_, {}, &Example::unit);
}

Batch PoissonSampler::step(int64_t number) {
  const Keystream stream{key_, static_cast<uint64_t>(number)};
  Batch examples;
  for (const Json& unit :
       group_.from_leader(group_.leads() ? Json(draw_units(stream, units_, rate_)) : Json())) {
    const auto rows = std::ranges::equal_range(by_unit_, unit.get<int64_t>(), {}, &Example::unit);
    examples.insert(examples.end(), rows.begin(), rows.end());
  }
  return examples;
}

std::vector<Batch> PoissonSampler::first_uses(int64_t done, int64_t last) {
  // After three epochs, nineteen units in twenty have been drawn.
  if (epoch_at(last - done) > 3) return cut_into_rounds(by_unit_, batch_);
  Batch used;
  for (int64_t number = done + 1; number <= last; ++number)
    std::ranges::copy(step(number), std::back_inserter(used));
  std::ranges::sort(used);
  used.erase(std::ranges::unique(used).begin(), used.end());
  return cut_into_rounds(used, batch_);
}

}  // namespace prefopt
