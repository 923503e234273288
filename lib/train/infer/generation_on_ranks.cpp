#include "train/infer/generation_on_ranks.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "base/console/stop.h"

namespace prefopt {

bool wait_together(const Decoder& decoder, Group& group, const std::function<void()>& wait) {
  decoder.serve_other_ranks();
  if (std::ranges::count(group.all_gather(wait ? 1 : 0), 1) == 0) return false;
  const auto meet = c10::make_scope_exit([&] { group.barrier_without_timeout(); });
  if (wait) wait();
  return true;
}

std::vector<std::vector<Generation>> Generator::on_ranks(std::span<const Prompt> prompts, Group& group,
                                                         bool may_stop) const {
  using Samples = std::vector<Generation>;
  const auto is_whole = [](const Samples& all) {
    return std::ranges::none_of(all, [](const Generation& made) { return made.tokens.empty(); });
  };
  const std::vector<Prompt> share = share_of_rank(prompts, group);
  std::vector<Samples> own(share.size(), Samples(samples));
  const auto answer_the_rest = [&](const Generator& generator) {
    const auto first = std::ranges::find_if_not(own, is_whole) - own.begin();
    const auto keep = [&](int64_t number, Generation made, double /*seconds*/) {
      own[first + number / samples][number % samples] = std::move(made);
    };
    generator(std::span(share).subspan(first),
              {.on_answer = keep, .is_interrupted = [&] { return may_stop && stop_requested(); }});
  };
  return decode_on_ranks<Samples>(*this, group, answer_the_rest, [&] {
    for (Samples& all : own) {
      if (!is_whole(all)) all.clear();
    }
    return std::move(own);
  });
}

}  // namespace prefopt
