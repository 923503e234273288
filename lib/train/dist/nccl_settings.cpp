#include <cstdlib>

#include "train/dist/backends.h"

namespace prefopt {

void configure_nccl(const World& world) {
  // c10d's own threads would abort the process a minute after an error. They would also leave a dump request
  // in torchrun's store, which aborts every restart. torchrun sets the first variable to 1.
  for (const char* name : {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "TORCH_NCCL_RETHROW_CUDA_ERRORS",
                           "TORCH_NCCL_ENABLE_MONITORING", "TORCH_NCCL_DUMP_ON_TIMEOUT"})
    ::setenv(name, "0", 1);
  // The ranks of one machine open no port to the network, unless the user has named one.
  if (world.is_one_machine()) ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
}

}  // namespace prefopt
