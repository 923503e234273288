#include "dist/launch.h"

#include <algorithm>

#include "base/progress.h"
#include "base/stop.h"
#include "device/gpu.h"
#include "dist/supervisor.h"
#include "ops/backend.h"

namespace prefopt {
int count_local_ranks(const Config& config) {
  const int gpus = config.training.device == "cpu" ? 0 : gpu::count();
  const auto processes = static_cast<int>(config.distributed.processes.value_or(std::max(gpus, 1)));
  if (gpus > 0 && processes > gpus) {
    throw InputError(
        "distributed.processes is {}, but {} GPU{} visible, and each rank needs its own; lower it", processes,
        gpus, gpus > 1 ? "s are" : " is");
  }
  return processes;
}

void run_on_ranks(const Config& config, const std::function<void(Group&)>& work, bool always_connect) {
  Group group(detect_world());
  const World& world = group.world();
  if (!group.leads()) silence_notices();
  if (world.launcher.empty()) {
    if (const int processes = count_local_ranks(config); processes > 1 || always_connect)
      supervise_ranks(processes);
  } else if (config.distributed.processes.value_or(world.size) != world.size) {
    notice(fmt::format("distributed.processes is ignored under {}, which started {}", world.launcher,
                       world.size));
  }
  if (world.size == 1 && !world.is_supervised()) {
    work(group);
    return;
  }

  group.join(config.distributed.timeout_seconds);
  try {
    group.connect(ops::Backend::choose(config.training, world.local_rank).options.device());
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
  const Json own{host_name(), affinity_name()};
  const std::vector<Json> all = group.gather(own);
  return {static_cast<int>(std::ranges::count_if(all, [&](const Json& other) { return other[0] == own[0]; })),
          static_cast<int>(std::ranges::count(all, own))};
}

}  // namespace prefopt
