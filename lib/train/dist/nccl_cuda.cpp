#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "train/dist/backends.h"

namespace prefopt {

c10::intrusive_ptr<c10d::Backend> connect_nccl(const c10::intrusive_ptr<c10d::Store>& store,
                                               const World& world, at::Device device) {
  // NCCL's stream has high priority, or the backward's kernels would keep the all-reduce from starting.
  const auto options = c10d::ProcessGroupNCCL::Options::create(true);
  options->timeout = kLibraryTimeout;
  auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, world.rank, world.size, options);
  backend->setBoundDeviceId(device);
  backend->eagerConnectSingleDevice(device);
  return backend;
}

}  // namespace prefopt
