#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/os/machine.h"
#include "config/choices.h"

namespace prefopt {

/// The program that started the ranks. It is `none` if the process is alone.
enum class Launcher : uint8_t { none, prefopt, torchrun, mpirun, srun };
constexpr auto words_of(Launcher /*any*/) {
  return std::array{"none", "prefopt", "torchrun", "mpirun", "srun"};
}

/// A process's place in a launch, and where the ranks meet.
struct World {
  Launcher launcher = Launcher::none;
  int rank = 0;
  int local_rank = 0;  ///< the rank among those on the same machine
  int size = 1;

  std::string host{};
  int port = 0;
  bool hosts_store = false;
  std::optional<int> listener{};  ///< a socket that is already bound for the store
  std::string key_prefix{};       ///< keeps two launches apart that meet at one store
  bool is_restart = false;        ///< whether the scheduler has started this launch before
  std::string job_id{};           ///< the scheduler's id, which a restart keeps
  /// Whether the store is torchrun's, which outlives a restart of the ranks and keeps their keys.
  bool uses_agent_store = false;

  [[nodiscard]] bool is_supervised() const { return launcher == Launcher::prefopt; }
  /// Whether the ranks meet on loopback, and so open no port to the network.
  [[nodiscard]] bool is_one_machine() const { return host == "localhost" || host.starts_with("127."); }
};

inline constexpr const char* kLoopback = "127.0.0.1";
/// The variable in which prefopt's own launcher passes the store's socket, beside torchrun's variables.
inline constexpr const char* kListenerVariable = "PREFOPT_STORE_SOCKET";
inline constexpr int kMostRanks = 65536;

using Environment = std::function<std::optional<std::string>(const char*)>;

/// Reads the variables of torchrun, Open MPI or srun, in that order, since an inner launcher inherits an
/// outer one's. In a one-task SLURM step or an interactive shell, the process may start its own ranks.
World detect_world(const Environment& variable = environment);

/// The first host of a SLURM node list: "lx15" for "lx[15,18,32-33],gpu7".
std::string first_host(std::string_view node_list);

/// A socket that listens on loopback, and is inherited by children. A `port` of 0 becomes a free one.
int listen_on_loopback(int& port);

}  // namespace prefopt
