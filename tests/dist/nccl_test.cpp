#include <cstdlib>

#include "base/os/machine.h"
#include "train/dist/backends.h"
#include "train/dist/failure.h"

namespace prefopt::test {
namespace {

TEST_CASE("the cause of an NCCL error is kept, though c10d puts it on the last line") {
  const Failure failure{
      1, "NCCL error in: NCCLUtils.cpp:93, invalid usage\nLast error:\n  Duplicate GPU detected\n"};
  CHECK(failure.on_one_line() ==
        "NCCL error in: NCCLUtils.cpp:93, invalid usage Last error: Duplicate GPU detected");
}

TEST_CASE("c10d never aborts a rank, and one machine's ranks stay on loopback unless a network is named") {
  const auto [host, named, expected] = GENERATE(table<std::string, std::string, std::string>(
      {{"127.0.0.1", "", "lo"}, {"127.0.0.1", "ib0", "ib0"}, {"lx15", "", ""}}));
  ::setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", 1);  // as torchrun does
  named.empty() ? ::unsetenv("NCCL_SOCKET_IFNAME") : ::setenv("NCCL_SOCKET_IFNAME", named.c_str(), 1);
  World world;
  world.host = host;
  configure_nccl(world);
  CHECK(environment("TORCH_NCCL_ASYNC_ERROR_HANDLING") == "0");
  CHECK(environment("NCCL_SOCKET_IFNAME").value_or("") == expected);
}

}  // namespace
}  // namespace prefopt::test
