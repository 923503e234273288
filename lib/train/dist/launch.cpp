#include "train/dist/launch.h"

#include <algorithm>

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "model/device/gpu.h"
#include "model/ops/backend.h"
#include "train/dist/supervisor.h"

namespace prefopt {
namespace {

/// Where a rank runs.
struct RankLocation {
  std::string host;
  std::string cores;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RankLocation, host, cores)
};

}  // namespace

int count_local_ranks(const DistributedConfig& distributed, const TrainingConfig& training) {
  const int gpus = training.device == Device::cpu ? 0 : gpu::count();
  const auto processes = static_cast<int>(distributed.processes.value_or(std::max(gpus, 1)));
  if (gpus > 0 && processes > gpus) {
    throw InputError(
        "distributed.processes is {}, but {} GPU{} visible, and each rank needs its own; lower it", processes,
        gpus, gpus > 1 ? "s are" : " is");
  }
  return processes;
}

void run_on_ranks(const DistributedConfig& distributed, const TrainingConfig& training,
                  const std::function<void(Group&)>& work, bool always_connect) {
  Group group(detect_world());
  const World& world = group.world();
  if (!group.leads()) silence_notices();
  if (world.launcher == Launcher::none) {
    if (const int processes = count_local_ranks(distributed, training); processes > 1 || always_connect)
      supervise_ranks(processes);
  } else if (distributed.processes.value_or(world.size) != world.size) {
    notice(fmt::format("distributed.processes is ignored under {}, which started {}", world.launcher,
                       world.size));
  }
  if (world.size == 1 && !world.is_supervised()) {
    work(group);
    return;
  }

  group.join(distributed.timeout_seconds);
  try {
    group.connect(ops::Backend::choose(training, world.local_rank).options.device());
    work(group);
    group.finish();
  } catch (const Stopped&) {
    group.finish();
    throw;
  } catch (const std::exception& error) {
    group.fail(Failure::of(error));
  }
}

Neighbours count_neighbours(Group& group) {
  const RankLocation own{host_name(), affinity_name()};
  Neighbours neighbours{};
  for (const RankLocation& other : group.all_gather(own)) {
    neighbours.on_machine += other.host == own.host ? 1 : 0;
    neighbours.on_cores += other.host == own.host && other.cores == own.cores ? 1 : 0;
  }
  return neighbours;
}

}  // namespace prefopt
