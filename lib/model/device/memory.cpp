#include "model/device/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <new>
#include <utility>

#include "model/device/arena.h"

namespace prefopt {
namespace {

thread_local std::optional<int64_t> cap;

/// Returns the process's arena. It is never destroyed, since LibTorch frees tensors after main() returns.
Arena& arena() {
  static Arena& one = *new Arena;
  return one;
}

class ArenaAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t kLarge = 32 << 10;
    void* block = bytes < kLarge ? c10::alloc_cpu(bytes)
                                 : arena().take(bytes, HostMemoryCap::innermost().value_or(kUnlimitedBytes));
    if (block == nullptr && bytes > 0) throw std::bad_alloc();
    return {block, block, &release, c10::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* block) {
    if (!arena().deallocate(block)) c10::free_cpu(block);
  }
};

}  // namespace

void allocate_from_arena() {
  [[maybe_unused]] static const c10::Allocator* const installed = [] {
    auto* allocator = new ArenaAllocator;
    c10::SetCPUAllocator(allocator);
    return allocator;
  }();
}

HostMemoryCap::HostMemoryCap(int64_t bytes) : outer_(std::exchange(cap, bytes)) {}

HostMemoryCap::~HostMemoryCap() { cap = outer_; }

std::optional<int64_t> HostMemoryCap::innermost() { return cap; }

bool is_out_of_memory(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return true;
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) return true;
  // The CUDA runtime can fail to allocate too, as when it loads a kernel or instantiates a graph.
  constexpr int kCudaErrorMemoryAllocation = 2;
  if (const auto* accelerator = dynamic_cast<const c10::AcceleratorError*>(&error))
    return accelerator->get_error_code() == kCudaErrorMemoryAllocation;
  // LibTorch has no exception type for the remaining cases, so they are known by their messages.
  const auto* other = dynamic_cast<const c10::Error*>(&error);
  return other != nullptr && (other->msg().find("can't allocate memory") != std::string::npos ||
                              other->msg().find("CUBLAS_STATUS_ALLOC_FAILED") != std::string::npos);
}

}  // namespace prefopt
