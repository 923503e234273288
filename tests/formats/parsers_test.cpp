#include "base/random.h"
#include "base/text/unicode.h"
#include "formats/pickle.h"
#include "fuzz/targets.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

using namespace std::string_literals;

TEST_CASE("a pickle that would run something, or is not a state dict, is refused") {
  const std::string whole = contents("tests/fixtures/fuzz/pickle/protocol-2.pkl");
  const auto [bytes, message] = GENERATE_REF(table<std::string, std::string>({
      {"\x80\x02"s + "cbuiltins\nprint\n)R.",
       "calls for builtins.print, which is not a part of plain weights and is never run"},
      {replace_all(whole, "FloatStorage", "OtherStorage"), "calls for torch.OtherStorage"},
      {"}\x8C\x01"s + "a}s.", "a: expected a tensor"},
      {"].", "not a state dict"},
      {"(ia\nb\n.", "opcode 0x69"},
      {whole.substr(0, 100), "cut off"},
      {whole, "reaches past the 40 bytes of its storage"},
      {std::string(3'000'000, ']'), "more than the limit"},
  }));
  CHECK_THAT(
      refusal([&] { read_pickled_tensors(bytes, [](const std::string&) { return ByteRange{0, 40}; }); }),
      ContainsSubstring(message));
}

TEST_CASE("each fuzz target takes its seeds, and only ever refuses their mutations") {
  Random random(6, 0);
  for (const auto& [name, target] : fuzz_targets()) {
    for (const auto& [seed, bytes] : snapshot("tests/fixtures/fuzz/" + name)) {
      CAPTURE(name, seed);
      CHECK_NOTHROW(target(bytes));
      for (int round = 0; round < 100; ++round) {
        std::string mutated = bytes;
        mutated.replace(random.below(bytes.size()), random.below(3),
                        bytes.substr(random.below(bytes.size()), random.below(4)));
        try {
          target(mutated);
        } catch (const InputError&) {
          continue;
        }
      }
    }
  }
}

}  // namespace
}  // namespace prefopt::test
