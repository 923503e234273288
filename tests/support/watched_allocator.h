#pragma once

#include <c10/core/CPUAllocator.h>

#include <atomic>
#include <functional>

#include "model/device/memory.h"

namespace prefopt::test {

/// While it lives, it counts the bytes of LibTorch's tensors on the host, and lets a test refuse some.
class WatchedAllocator {
 public:
  WatchedAllocator() {
    allocate_from_arena();
    inner_ = c10::GetCPUAllocator();
    static Counting counting;
    c10::SetCPUAllocator(&counting);
  }
  WatchedAllocator(const WatchedAllocator&) = delete;
  WatchedAllocator& operator=(const WatchedAllocator&) = delete;
  ~WatchedAllocator() {
    c10::SetCPUAllocator(inner_);
    refuses() = {};
  }

  /// Asked of each of this thread's allocations, with its size.
  static std::function<bool(size_t)>& refuses() {
    thread_local std::function<bool(size_t)> rule;
    return rule;
  }
  static int64_t live_bytes() { return live_; }
  /// The most that `work` had at one time.
  static int64_t peak_of(const std::function<void()>& work) {
    const int64_t before = peak_ = live_.load();
    work();
    return peak_ - before;
  }

 private:
  struct Counting final : c10::Allocator {
    using Held = std::pair<c10::DataPtr, int64_t>;

    c10::DataPtr allocate(size_t bytes) override {
      if (refuses() && refuses()(bytes)) C10_THROW_ERROR(OutOfMemoryError, "refused by the test");
      auto* held = new Held(inner_->allocate(bytes), bytes);
      peak_ = std::max(peak_.load(), live_ += held->second);
      const auto release = [](void* context) {
        live_ -= static_cast<Held*>(context)->second;
        delete static_cast<Held*>(context);
      };
      return {held->first.get(), held, release, c10::kCPU};
    }
    void copy_data(void* to, const void* from, size_t bytes) const override {
      default_copy_data(to, from, bytes);
    }
  };

  static inline c10::Allocator* inner_ = nullptr;
  static inline std::atomic<int64_t> live_ = 0;
  static inline std::atomic<int64_t> peak_ = 0;
};

}  // namespace prefopt::test
