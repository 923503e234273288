#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/machine.h"

namespace prefopt {

/// A process's place in a launch, and where the ranks meet.
struct World {
  std::string launcher;  ///< empty if there is none, and the process is alone
  int rank = 0;
  int local_rank = 0;  ///< among those of its machine
  int size = 1;

  std::string host{};
  int port = 0;
  bool hosts_store = false;
  std::optional<int> listener{};  ///< a socket that is already bound for the store
  std::string key_prefix{};       ///< keeps two launches apart that meet at one store
  bool is_restart = false;        ///< the scheduler has started this very launch before
  std::string job_id{};           ///< the same in each such start
  /// torchrun's, which outlives a restart of the ranks and keeps their keys.
  bool uses_agent_store = false;

  [[nodiscard]] bool is_supervised() const { return launcher == "prefopt"; }
  /// Whether the ranks meet on loopback, and so open no port to the network.
  [[nodiscard]] bool is_one_machine() const { return host == "localhost" || host.starts_with("127."); }
};

inline constexpr const char* kLoopback = "127.0.0.1";
/// Set by prefopt's own launcher, beside torchrun's variables.
inline constexpr const char* kListenerVariable = "PREFOPT_STORE_SOCKET";
inline constexpr int kMostRanks = 65536;

using Environment = std::function<std::optional<std::string>(const char*)>;

/// From the variables of torchrun, Open MPI or srun, in that order: an inner launcher inherits an outer's.
/// A step of one task and an interactive shell are no launch, so the process may start ranks of its own.
World detect_world(const Environment& variable = environment);

/// "lx15" for SLURM's "lx[15,18,32-33],gpu7".
std::string first_host(std::string_view node_list);

/// A socket that listens on loopback, and is inherited by children. A `port` of 0 becomes a free one.
int listen_on_loopback(int& port);

}  // namespace prefopt
