#include "cuda/emulated_streams.h"

#include <algorithm>
#include <list>
#include <map>
#include <stdexcept>

#include "cuda/emulator.h"

namespace emulator {

/// A vector clock: for each stream, how much of its work is known to have ended.
struct Event {
  std::map<const Stream*, int64_t> ended;
  int64_t tick = 0;

  [[nodiscard]] bool follows(const Stream* stream, int64_t number) const {
    const auto found = ended.find(stream);
    return found != ended.end() && found->second >= number;
  }
  void merge(const Event& other) {
    for (const auto& [stream, number] : other.ended) ended[stream] = std::max(ended[stream], number);
    tick = std::max(tick, other.tick);
  }
};

struct Stream : Event {};

namespace {

struct Range {
  uintptr_t begin;
  size_t bytes;

  Range(const void* memory, size_t size) : begin(std::bit_cast<uintptr_t>(memory)), bytes(size) {}
  [[nodiscard]] bool has(uintptr_t address) const { return address - begin < bytes; }
  [[nodiscard]] bool overlaps(const Range& other) const { return has(other.begin) || other.has(begin); }
  [[nodiscard]] void* memory() const { return std::bit_cast<void*>(begin); }
};

struct PendingCopy {
  const Stream* stream;
  int64_t number;
  Range to;
  Range from;
};

struct Machine {
  Stream kernels;  ///< the null stream
  std::list<Range> pinned;
  std::list<PendingCopy> pending;          ///< in the order of the calls, which respects every wait
  std::map<uintptr_t, int64_t> last_used;  ///< each pointer's latest kernel
  Ticks ticks;

  Stream& operator[](cudaStream_t stream) { return stream != nullptr ? *stream : kernels; }
  [[nodiscard]] bool is_pinned(uintptr_t address) const {
    return std::ranges::any_of(pinned, [&](const Range& range) { return range.has(address); });
  }
  /// Adds one piece of work to a stream, and returns its number.
  int64_t add_work(Stream& stream) {
    ticks.elapsed = std::max(ticks.elapsed, ++stream.tick);
    return stream.ended[&stream] = ++ticks.total;
  }
  void run_copies_before(const Event& event) {
    std::erase_if(pending, [&](const PendingCopy& copy) {
      const bool is_due = event.follows(copy.stream, copy.number);
      if (is_due) std::memcpy(copy.to.memory(), copy.from.memory(), copy.to.bytes);
      return is_due;
    });
  }
};

Machine& machine() {
  static Machine the_machine;
  return the_machine;
}

}  // namespace

Ticks ticks() { return machine().ticks; }

void on_launch(std::span<const uintptr_t> words) {
  Machine& all = machine();
  if (all.pinned.empty()) return;
  const int64_t number = all.add_work(all.kernels);
  for (const uintptr_t word : words) {
    if (all.is_pinned(word)) throw std::logic_error("a kernel was given the host's memory");
    for (const PendingCopy& copy : all.pending) {
      if (copy.to.has(word) || copy.from.has(word))
        throw std::logic_error("a kernel was given memory whose copy has not ended");
    }
    all.last_used[word] = number;
  }
}

}  // namespace emulator

using emulator::machine;

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned /*flags*/) {
  if (bytes > emulator::settings().most_pinned_bytes) return cudaErrorMemoryAllocation;
  machine().pinned.emplace_back(memory, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  machine().pinned.remove_if([&](const emulator::Range& range) { return range.memory() == memory; });
  if (machine().pinned.empty()) machine().last_used.clear();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new emulator::Stream;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  machine().run_copies_before(machine()[stream]);
  machine().kernels.merge(machine()[stream]);  // The host launches its next kernel only now.
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  machine()[stream].merge(*event);
  if (stream == nullptr) machine().run_copies_before(*event);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new emulator::Event;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = static_cast<const emulator::Event&>(machine()[stream]);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, unsigned /*kind*/,
                            cudaStream_t stream) {
  emulator::Machine& all = machine();
  emulator::Stream& own = all[stream];
  const emulator::Range target(to, bytes), source(from, bytes);
  const bool is_download = all.is_pinned(target.begin);
  if (is_download == all.is_pinned(source.begin)) throw std::logic_error("a copy stays within one pool");
  for (const auto& [address, number] : all.last_used) {
    if ((target.has(address) || source.has(address)) && !own.follows(&all.kernels, number))
      throw std::logic_error("a copy does not wait for a kernel that uses its memory");
  }
  bool is_still_read = false;
  for (const emulator::PendingCopy& other : all.pending) {
    is_still_read |= other.from.overlaps(target);
    const bool conflicts =
        other.from.overlaps(target) || other.to.overlaps(target) || other.to.overlaps(source);
    if (conflicts && !own.follows(other.stream, other.number))
      throw std::logic_error("a copy does not wait for another one on its memory");
  }
  if (is_download && !is_still_read) std::memset(to, 0xFF, bytes);
  all.pending.push_back({&own, all.add_work(own), target, source});
  if (stream == nullptr) all.run_copies_before(own);
  return cudaSuccess;
}
