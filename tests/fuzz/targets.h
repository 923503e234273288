#pragma once

#include <map>
#include <string>
#include <string_view>

namespace prefopt::test {

/// Gives bytes to one parser, and uses what it makes of them. Anything but a return or an InputError is a
/// fault.
using FuzzTarget = void (*)(std::string_view bytes);

/// By name, which is also that of its seeds' folder in tests/fixtures/fuzz.
const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace prefopt::test
