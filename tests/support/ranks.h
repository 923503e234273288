#pragma once

#include <future>

#include "support/files.h"
#include "train/dist/group.h"

namespace prefopt::test {

/// Runs `work` on so many threads, each a rank of one Gloo group on loopback. Returns what each threw, as
/// text. Catch2's assertions are for the calling thread only.
inline std::vector<std::string> errors_on_ranks(int ranks, const std::function<void(Group&)>& work) {
  int port = 0;
  const int listener = listen_on_loopback(port);
  std::vector<std::future<std::string>> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      Group group({Launcher::torchrun, rank, rank, ranks, kLoopback, port, rank == 0, listener});
      group.join(60);
      group.connect(at::kCPU);
      std::string message;
      try {
        work(group);
      } catch (const std::exception& error) {
        message = error.what();
      }
      group.finish();
      return message;
    }));
  }
  std::vector<std::string> errors;
  for (auto& thread : threads) errors.push_back(thread.get());
  return errors;
}

inline void on_ranks(int ranks, const std::function<void(Group&)>& work) {
  REQUIRE(errors_on_ranks(ranks, work) == std::vector<std::string>(ranks));
}

}  // namespace prefopt::test
