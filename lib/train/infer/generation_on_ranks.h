// Splits decoding over the ranks of a run.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "model/device/memory.h"
#include "train/dist/group.h"
#include "train/infer/generation.h"

namespace prefopt {

/// The items that fall to this rank, which takes every so many.
template <class Item>
std::vector<Item> share_of_rank(std::span<const Item> items, const Group& group) {
  std::vector<Item> share;
  for (size_t index = group.rank(); index < items.size(); index += group.size())
    share.push_back(items[index]);
  return share;
}

/// A collective, for weights that are fully sharded. A rank that waits cannot lend its shards, so all ranks
/// wait at once, with no timeout. `wait` is empty on a rank that has finished. Returns whether any rank had a
/// wait.
bool wait_together(const Decoder& decoder, Group& group, const std::function<void()>& wait);

/// A collective. Calls `decode`, and again with a halved batch while it runs out of memory. Then `finish`
/// gives a result for each prompt of share_of_rank(), and every rank gets all of them in order. A
/// std::runtime_error of any rank is thrown as a RunError on all.
template <class Result>
std::vector<Result> decode_on_ranks(Generator generator, Group& group,
                                    const std::function<void(const Generator&)>& decode,
                                    const std::function<std::vector<Result>()>& finish) {
  if (generator.decoder.is_sharded())
    generator.run_wait = [&](const std::function<void()>& wait) {
      wait_together(generator.decoder, group, wait);
    };
  std::string failure;
  const auto attempt = [&](const auto& work) {
    try {
      if (failure.empty() && !work()) failure = "decoding ran out of memory, even for one answer at a time";
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
  };
  const auto halve = [&] {
    generator.bytes /= 2;
    return (generator.batch_size /= 2) > 0;
  };
  attempt([&] { return shrink_to_fit([&] { return fits_in_memory([&] { decode(generator); }); }, halve); });
  while (generator.decoder.is_sharded() && wait_together(generator.decoder, group, {})) {
  }
  std::vector<Result> own;
  attempt([&] { return fits_in_memory([&] { own = finish(); }); });
  group.barrier_without_timeout();
  for (const std::string& cause : group.all_gather(failure)) {
    if (!cause.empty()) throw RunError("{}", cause);
  }
  std::vector<std::vector<Result>> all = group.all_gather(own);
  std::vector<Result> results;
  while (results.size() / all.size() < all[results.size() % all.size()].size())
    results.push_back(std::move(all[results.size() % all.size()][results.size() / all.size()]));
  return results;
}

}  // namespace prefopt
