// libFuzzer's way in. PREFOPT_FUZZ_TARGET names the target.

#include "base/error.h"
#include "base/os/machine.h"
#include "fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace prefopt;
  static const test::FuzzTarget target =
      test::fuzz_targets().at(environment("PREFOPT_FUZZ_TARGET").value_or(""));
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
