#include <stdexcept>
#include <string>

#include "cuda/launch.cuh"
#include "cuda/streams.h"

namespace prefopt::cuda {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("a copy between the host and the GPU failed: ") +
                             cudaGetErrorString(error));
}

}  // namespace

std::shared_ptr<void> pin(void* memory, size_t bytes) {
  if (cudaHostRegister(memory, bytes, cudaHostRegisterDefault) == cudaSuccess)
    return {memory, cudaHostUnregister};
  cudaGetLastError();  // Otherwise the next launch would report it.
  return nullptr;
}

std::shared_ptr<void> new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, [](cudaStream_t ended) {
            cudaStreamSynchronize(ended);
            cudaStreamDestroy(ended);
          }};
}

std::shared_ptr<void> new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return {event, cudaEventDestroy};
}

void copy_async(void* stream, void* to, const void* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
}

void record_event(void* stream, void* event) {
  check(cudaEventRecord(static_cast<cudaEvent_t>(event), static_cast<cudaStream_t>(stream)));
}

void wait_for_event(void* stream, void* event) {
  check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), static_cast<cudaEvent_t>(event), 0));
}

void synchronize(void* stream) { check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream))); }

}  // namespace prefopt::cuda
