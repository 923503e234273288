#include "train/privacy/poisson_sampler.h"

#include <algorithm>
#include <cmath>

namespace prefopt {
namespace {

/// Draws the units of `steps` steps, counted from 0. The gaps between a unit's draws are geometric, so this
/// takes one random number for each unit and one for each draw.
PoissonSampler::Draws draw_window(const Keystream& stream, int64_t units, int64_t steps, double rate) {
  // A window is at most an epoch, so every run of misses has a chance above 1/e, and rounding moves a step's
  // chance by only a few ulps. This margin keeps every unit's chance at or below the accounted rate.
  const double log_miss = std::log1p(-(rate - 0x1p-46));
  constexpr int64_t kChunk = 1 << 12;
  std::vector<uint64_t> words(kChunk);
  int64_t used = 0;
  const auto misses = [&] {
    if (used % kChunk == 0) stream.fill(used / kBlockWords, words);
    const double uniform = static_cast<double>((words[used++ % kChunk] >> kUniformShift) + 1) * kUniformStep;
    return static_cast<int64_t>(std::min(std::log(uniform) / log_miss, static_cast<double>(steps)));
  };
  PoissonSampler::Draws drawn;
  for (int64_t unit = 0; unit < units; ++unit) {
    for (int64_t step = misses(); step < steps; step += 1 + misses()) drawn.emplace_back(step, unit);
  }
  std::ranges::sort(drawn);
  return drawn;
}

}  // namespace

Keystream::Key make_key(const PrivacySettings& settings, std::string_view purpose, int rank) {
  if (!settings.insecure_seed) return Keystream::secret_key();
  return Keystream::key_from(fmt::format("{} {} {}", *settings.insecure_seed, purpose, rank));
}

PoissonSampler::PoissonSampler(std::span<Example> examples, const PrivacySettings& settings, Group& group)
    : by_unit_(batch_of(examples)),
      units_(settings.units),
      batch_(settings.batch),
      rate_(settings.spending.sample_rate),
      key_(make_key(settings, "sampling", group.rank())),
      group_(group) {
  std::ranges::stable_sort(by_unit_, {}, &Example::unit);
}

std::vector<int64_t> PoissonSampler::draw(int64_t number) {
  const int64_t steps = units_ / batch_;
  if (const int64_t window = (number - 1) / steps; std::exchange(window_, window) != window)
    draws_ = draw_window({key_, static_cast<uint64_t>(window)}, units_, steps, rate_);
  std::vector<int64_t> units;
  for (const auto& drawn :
       std::ranges::equal_range(draws_, (number - 1) % steps, {}, &Draws::value_type::first))
    units.push_back(drawn.second);
  return units;
}

Batch PoissonSampler::step(int64_t number) {
  Batch examples;
  for (const int64_t unit : group_.broadcast(group_.leads() ? draw(number) : std::vector<int64_t>())) {
    const auto rows = std::ranges::equal_range(by_unit_, unit, {}, &Example::unit);
    examples.insert(examples.end(), rows.begin(), rows.end());
  }
  return examples;
}

std::vector<Batch> PoissonSampler::first_uses(int64_t done, int64_t last) {
  // After three epochs, nineteen units in twenty have been drawn.
  if (epoch_at(last - done) > 3) return cut_into_batches(by_unit_, batch_);
  Batch used;
  for (int64_t number = done + 1; number <= last; ++number)
    std::ranges::copy(step(number), std::back_inserter(used));
  std::ranges::sort(used);
  used.erase(std::ranges::unique(used).begin(), used.end());
  return cut_into_batches(used, batch_);
}

}  // namespace prefopt
