#include "train/dist/world.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <charconv>

#include "base/crypto/hash.h"
#include "base/error.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

struct Variables {
  const Environment& variable;

  [[nodiscard]] std::string text(const char* name) const { return variable(name).value_or(""); }

  [[nodiscard]] int number(const char* name, int low, int high) const {
    const std::string stated = text(name);
    int value = 0;
    const auto [end, error] = std::from_chars(stated.data(), stated.data() + stated.size(), value);
    if (error == std::errc() && end == stated.data() + stated.size() && value >= low && value <= high)
      return value;
    throw InputError("the launcher's {} is {}; expected {} to {}", name,
                     stated.empty() ? "not set" : "\"" + excerpt(stated) + "\"", low, high);
  }

  [[nodiscard]] World place(Launcher launcher, const char* rank, const char* local_rank,
                            const char* size) const {
    World world{launcher};
    world.size = number(size, 1, kMostRanks);
    world.rank = number(rank, 0, world.size - 1);
    world.local_rank = variable(local_rank) ? number(local_rank, 0, world.size - 1) : world.rank;
    world.hosts_store = world.rank == 0;
    return world;
  }

  /// Whether srun started this process. A batch script and salloc's shell also have a task's variables.
  [[nodiscard]] bool in_slurm_step() const {
    constexpr size_t kReservedIdDigits = 10;
    return variable("SLURM_STEP_NUM_TASKS") && variable("SLURM_PROCID") &&
           !text("SLURM_STEP_ID").starts_with('-') && text("SLURM_STEP_ID").size() < kReservedIdDigits;
  }

  /// Whether this process was started from the shell of `srun --pty`. A step that is started there inherits
  /// SLURM_PTY_PORT, but its tasks have no terminal.
  [[nodiscard]] bool in_slurm_shell() const {
    if (!variable("SLURM_PTY_PORT") || text("SLURM_PROCID") != "0") return false;
    const std::string task = text("SLURM_TASK_PID");
    if (task == std::to_string(::getpid())) return false;
    std::error_code unknown;
    const std::string input = std::filesystem::read_symlink("/proc/" + task + "/fd/0", unknown);
    return unknown || input.starts_with("/dev/pts/");
  }

  [[nodiscard]] bool counts(const char* name) const { return variable(name) && text(name) != "0"; }
};

/// A port derived from a launch's id, below the ports that Linux hands out by itself.
int port_of_launch(const std::string& id) {
  return 20000 + static_cast<int>(fingerprint(std::as_bytes(std::span(id))) % 10000);
}

}  // namespace

World detect_world(const Environment& variable) {
  const Variables in{variable};
  World world;
  if (variable("RANK") && variable("WORLD_SIZE")) {
    const bool is_own = variable(kListenerVariable).has_value();
    world = in.place(is_own ? Launcher::prefopt : Launcher::torchrun, "RANK", "LOCAL_RANK", "WORLD_SIZE");
    if (is_own) world.listener = in.number(kListenerVariable, 0, 1 << 20);
    world.uses_agent_store = !is_own && in.text("TORCHELASTIC_USE_AGENT_STORE") == "True";
    world.hosts_store &= !world.uses_agent_store;
  } else if (variable("OMPI_COMM_WORLD_SIZE")) {
    world = in.place(Launcher::mpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                     "OMPI_COMM_WORLD_SIZE");
    if (in.text("OMPI_COMM_WORLD_LOCAL_SIZE") == in.text("OMPI_COMM_WORLD_SIZE")) world.host = kLoopback;
    world.key_prefix = in.text("PMIX_NAMESPACE") + "." + in.text("OMPI_MCA_ess_base_jobid");
    world.port = port_of_launch(world.key_prefix);
  } else if (in.in_slurm_step() && !in.in_slurm_shell() && in.text("SLURM_STEP_NUM_TASKS") != "1") {
    world = in.place(Launcher::srun, "SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS");
    const std::string nodes = in.text("SLURM_STEP_NODELIST");
    world.host = first_host(nodes) == nodes ? kLoopback : first_host(nodes);
    // Each task of an array has a job id of its own.
    world.key_prefix =
        in.text("SLURM_JOB_ID") + "." + in.text("SLURM_STEP_ID") + "." + in.text("SLURM_RESTART_COUNT");
    world.port = port_of_launch(world.key_prefix);
  }
  world.is_restart = in.counts("SLURM_RESTART_COUNT") || in.counts("TORCHELASTIC_RESTART_COUNT");
  world.job_id = variable("SLURM_JOB_ID").value_or(in.text("TORCHELASTIC_RUN_ID"));
  if (world.size == 1 && !world.is_supervised()) return world;

  world.host = variable("MASTER_ADDR").value_or(world.host);
  if (world.host.empty()) {
    throw InputError(
        "{} started {} ranks, and they do not know where to meet; export MASTER_ADDR with rank 0's "
        "host name{}",
        world.launcher, world.size, world.launcher == Launcher::mpirun ? ", and pass it on with -x" : "");
  }
  if (variable("MASTER_PORT") || world.port == 0) world.port = in.number("MASTER_PORT", 1, 65535);
  return world;
}

std::string first_host(std::string_view node_list) {
  std::string host;
  for (size_t at = 0; at < node_list.size() && node_list[at] != ','; ++at) {
    if (node_list[at] != '[') {
      host += node_list[at];
      continue;
    }
    const size_t close = node_list.find(']', at);
    if (close == std::string_view::npos)
      throw InputError("SLURM_STEP_NODELIST is \"{}\", which is not a list of nodes", excerpt(node_list));
    host += node_list.substr(at + 1, node_list.find_first_of(",-]", at) - at - 1);
    at = close;
  }
  return host;
}

int listen_on_loopback(int& port) {
  const int listener = ::socket(AF_INET, SOCK_STREAM, 0);
  const int reuse = 1;
  ::setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (::bind(listener, generic, size) != 0 || ::listen(listener, SOMAXCONN) != 0 ||
      ::getsockname(listener, generic, &size) != 0) {
    throw RunError("the ranks cannot meet at port {} ({}); export another MASTER_PORT", port,
                   std::generic_category().message(errno));
  }
  port = ntohs(address.sin_port);
  return listener;
}

}  // namespace prefopt
