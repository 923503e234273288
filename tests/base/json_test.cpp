#include "base/json/json.h"

#include "base/random.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

std::string random_json(Random& random, int depth) {
  const uint64_t kind = random.below(depth > 0 ? 7 : 5);
  if (kind < 5) return std::array{"null", "true", "-3", "1.5", "\"é\\n\""}.at(kind);
  std::string text;
  for (uint64_t left = random.below(30); left > 0; --left) {
    if (kind == 6) text += fmt::format("\"{}\":", random.below(25));
    text += random_json(random, depth - 1) + (left > 1 ? "," : "");
  }
  return kind == 6 ? "{" + text + "}" : "[" + text + "]";
}

TEST_CASE("JSON parses as the library parses it, with the order of keys and the last of two") {
  Random random(8, 0);
  for (int round = 0; round < 200; ++round) {
    const std::string text = random_json(random, 3);
    REQUIRE(parse_json(text).dump() == Json::parse(text).dump());
  }
}

TEST_CASE("a document of too many values is refused before it is built") {
  std::string text = "[";
  for (int count = 0; count < kMaxJsonValues / 2 + 1; ++count) text += "[],";
  CHECK_THAT(refusal([&] { parse_json<LargeJson>(text + "0]"); }),
             ContainsSubstring("limit of 5000000 values"));
}

}  // namespace
}  // namespace prefopt::test
