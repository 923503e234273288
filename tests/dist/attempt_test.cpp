#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <deque>

#include "support/job.h"
#include "train/dist/world.h"

namespace prefopt::test {
namespace {

TEST_CASE("ranks meet at torchrun's store whatever their counts of restarts, and resume", "[slow]") {
  int port = 0;
  const int listener = listen_on_loopback(port);
  const c10d::TCPStore agent(kLoopback, {.port = static_cast<uint16_t>(port),
                                         .isServer = true,
                                         .waitWorkers = false,
                                         .masterListenFd = listener});
  const Job job;
  const auto start = [&](std::deque<Process>& ranks, int rank, int restarts) {
    ranks.emplace_back(
        job.command({"training.max_steps=30", "output.save_steps=2", "output.overwrite=true",
                     "distributed.timeout_seconds=60"}),
        Strings{fmt::format("RANK={}", rank), "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1",
                fmt::format("MASTER_PORT={}", port), "TORCHELASTIC_USE_AGENT_STORE=True",
                "TORCHELASTIC_RUN_ID=one", fmt::format("TORCHELASTIC_RESTART_COUNT={}", restarts)});
  };
  {
    std::deque<Process> killed;
    for (const int rank : {0, 1}) start(killed, rank, 0);
    killed[0].await("checkpoint: ");
  }
  {
    std::deque<Process> alone;  // An attempt at which only one rank arrived.
    start(alone, 1, 1);
    sleep_for(1.5);
  }
  std::deque<Process> ranks;
  start(ranks, 1, 2);
  start(ranks, 0, 0);
  CHECK(ranks[0].finish().status == 0);
  const Outcome first = ranks[1].finish();
  CHECK(first.status == 0);
  CHECK_THAT(first.err, ContainsSubstring("resuming from"));
}

}  // namespace
}  // namespace prefopt::test
