#pragma once

#include <cstddef>
#include <memory>

// The CUDA runtime's streams, events and pinned memory, for copies that run beside kernels. Each handle frees
// what it stands for.
namespace prefopt::cuda {

/// Page-locks memory of the host for as long as the result lives. Returns null if the system refuses.
/// LibTorch's own pinned allocator would round the size up to a power of two.
std::shared_ptr<void> pin(void* memory, size_t bytes);

/// A stream, which waits for its work before it is destroyed.
std::shared_ptr<void> new_stream();
std::shared_ptr<void> new_event();

/// Queues a copy between pinned memory and the device, in either direction.
void copy_async(void* stream, void* to, const void* from, size_t bytes);
/// Makes `event` stand for the work that `stream` has been given so far.
void record_event(void* stream, void* event);
/// Makes the later work of `stream` wait for what `event` stands for now, if anything.
void wait_for_event(void* stream, void* event);
/// Makes the host wait for a stream.
void synchronize(void* stream);

}  // namespace prefopt::cuda
