#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <iostream>

#include "train/dist/backends.h"

namespace prefopt {

c10::intrusive_ptr<c10d::Backend> connect_gloo(const c10::intrusive_ptr<c10d::Store>& store,
                                               const World& world) {
  using Gloo = c10d::ProcessGroupGloo;
  auto options = Gloo::Options::create(kLibraryTimeout);
  if (world.is_one_machine()) {
    options->devices = {Gloo::createDeviceForHostname(kLoopback)};
    options->threads = 2;
  } else {
    options = Gloo::Options::create_default(kLibraryTimeout);  // by GLOO_SOCKET_IFNAME, or the host's name
  }
  // Gloo prints a greeting to standard output, which is reserved for results.
  std::cout.setstate(std::ios::failbit);
  auto backend = c10::make_intrusive<Gloo>(store, world.rank, world.size, options);
  std::cout.clear();
  return backend;
}

}  // namespace prefopt
