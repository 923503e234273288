#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "train/dist/world.h"

// The two c10d backends. Connecting waits for all ranks, so that a wrong network fails at the start.
namespace prefopt {

/// The timeout of Gloo and NCCL, which is long so that it never fires. The Watchdog times the collectives,
/// since it knows which waits are meant to be long and can name the rank that is missing.
inline constexpr std::chrono::hours kLibraryTimeout{24 * 7};

c10::intrusive_ptr<c10d::Backend> connect_gloo(const c10::intrusive_ptr<c10d::Store>& store,
                                               const World& world);
/// Sets the variables that c10d and NCCL read when they connect, so that the Watchdog handles every failure.
void configure_nccl(const World& world);
/// Connects the ranks over NCCL. It is in nccl_cuda.cpp for a CUDA build, and in nccl_absent.cpp otherwise.
c10::intrusive_ptr<c10d::Backend> connect_nccl(const c10::intrusive_ptr<c10d::Store>& store,
                                               const World& world, at::Device device);

}  // namespace prefopt
