#include "train/dist/agreement.h"

#include <algorithm>

#include "base/console/progress.h"
#include "base/crypto/hash.h"

namespace prefopt {

void require_agreement(Group& group, const Json& facts) {
  const std::vector<std::string> digests = group.all_gather(digest_of(dump_json(facts)));
  const auto usual = std::ranges::max_element(
      digests, {}, [&](const std::string& one) { return std::ranges::count(digests, one); });
  const auto odd = std::ranges::find_if(digests, [&](const std::string& one) { return one != *usual; });
  if (odd == digests.end()) return;

  const auto usual_rank = usual - digests.begin();
  const auto odd_rank = odd - digests.begin();
  const std::vector<Json> all =
      group.all_gather(group.rank() == usual_rank || group.rank() == odd_rank ? facts : Json());
  Json names = all[usual_rank];
  names.update(all[odd_rank]);
  for (const auto& entry : names.items()) {
    const Json& theirs = member(all[odd_rank], entry.key());
    const Json& others = member(all[usual_rank], entry.key());
    if (theirs == others) continue;
    const auto text = [](const Json& value) {
      return value.is_string() ? value.get<std::string>() : dump_json(value);
    };
    throw InputError(
        "rank {} differs from the others in {}: it has {}, and rank {} has {}; give every rank the same "
        "build, config and files",
        odd_rank, entry.key(), text(theirs), usual_rank, text(others));
  }
}

void gather_warnings(Group& group) {
  for (const auto& messages : group.all_gather(WarningLog::messages()))
    std::ranges::for_each(messages, WarningLog::add);
}

}  // namespace prefopt
