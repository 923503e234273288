#include "train/optim/offloader.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/quantities.h"
#include "cuda/streams.h"
#include "model/device/gpu.h"
#include "model/device/profile.h"

namespace prefopt {

int64_t Offloader::chunk_size(int64_t elements) {
  constexpr int64_t kFewestChunks = 16;
  return std::min(round_up(divide_up(elements, kFewestChunks), kAlignment), kLongestChunk);
}

Offloader::Offloader(std::vector<StateBuffer> state, int64_t elements, at::Device device, bool has_streams)
    : state_(std::move(state)), elements_(elements), has_streams_(has_streams) {
  for (Slot& slot : slots_) {
    for (const auto& [kind, values] : state_)
      slot.buffers.push_back(
          {kind, at::empty({chunk_size(elements) / kind.block_size}, values.options().device(device))});
    if (has_streams) slot.emptied = cuda::new_event();
  }
  if (!has_streams) return;
  event_ = cuda::new_event();
  uploads_ = cuda::new_stream();
  downloads_ = cuda::new_stream();
  for (const auto& [kind, values] : state_) {
    if (pins_.emplace_back(cuda::pin(values.data_ptr(), values.nbytes()))) continue;
    throw RunError(
        "the system refused to pin {} of the host's memory for training.offload; free some of that memory, "
        "or "
        "use training.optimizer=adamw_8bit, lora.rank or more GPUs",
        format_bytes(kind.bytes(elements)));
  }
}

void Offloader::copy(const Handle& stream, const at::Tensor& to, const at::Tensor& from) const {
  if (has_streams_) {
    cuda::copy_async(stream.get(), to.data_ptr(), from.data_ptr(), from.nbytes());
  } else {
    to.copy_(from);
  }
}

void Offloader::order(void* earlier, void* later) const {
  if (!has_streams_) return;
  cuda::record_event(earlier, event_.get());
  cuda::wait_for_event(later, event_.get());
}

void Offloader::pass(const Update& update) {
  const TimedOp timed("offloaded update");  // Timing each chunk's op would wait for it, and end the overlap.
  void* const kernels = has_streams_ ? gpu::current_stream() : nullptr;
  order(kernels, uploads_.get());  // A queued kernel may still use the memory that the slots were given.
  const int64_t longest = chunk_size(elements_);
  for (int64_t begin = 0; begin < elements_; begin += longest) {
    const int64_t size = std::min(longest, elements_ - begin);
    const Slot& slot = slots_[begin / longest % kSlots];
    std::vector<StateBuffer> chunk;
    for (const StateBuffer& buffer : slot.buffers) chunk.push_back(buffer.narrow(0, size));
    const auto on_host = [&](size_t index) { return state_[index].narrow(begin, size).values; };

    if (has_streams_) cuda::wait_for_event(uploads_.get(), slot.emptied.get());
    for (size_t index = 0; index < chunk.size(); ++index) copy(uploads_, chunk[index].values, on_host(index));
    order(uploads_.get(), kernels);
    update(begin, size, chunk);
    order(kernels, downloads_.get());
    for (size_t index = 0; index < chunk.size(); ++index)
      copy(downloads_, on_host(index), chunk[index].values);
    if (has_streams_) cuda::record_event(downloads_.get(), slot.emptied.get());
  }
  if (has_streams_) cuda::synchronize(downloads_.get());
}

}  // namespace prefopt
