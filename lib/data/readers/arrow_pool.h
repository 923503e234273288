#pragma once

#include <arrow/memory_pool.h>

#include <atomic>

namespace prefopt {

/// The memory pool that Arrow decodes into. A file of a few bytes can expand to gigabytes, which must be
/// refused before they are allocated.
class BoundedPool final : public arrow::ProxyMemoryPool {
 public:
  /// The only pool. It is global because buffers outlive their file's reader.
  static BoundedPool& instance() {
    static BoundedPool pool;
    return pool;
  }

  /// Limits the pool to `bytes` more than are in use now.
  void allow(int64_t bytes) { limit_ = bytes_allocated() + bytes; }

  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    ARROW_RETURN_NOT_OK(check_room(size));
    return ProxyMemoryPool::Allocate(size, alignment, out);
  }
  /// Growing needs room for all of `new_size`, since the old bytes are held until they are copied.
  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment, uint8_t** memory) override {
    if (new_size > old_size) ARROW_RETURN_NOT_OK(check_room(new_size));
    return ProxyMemoryPool::Reallocate(old_size, new_size, alignment, memory);
  }

  /// Whether the pool has refused an allocation since the last call. Parquet does not pass the status on.
  bool take_refusal() { return has_refused_.exchange(false); }

 private:
  BoundedPool() : ProxyMemoryPool(arrow::system_memory_pool()) {}

  arrow::Status check_room(int64_t bytes) {
    if (bytes <= limit_ - bytes_allocated()) return arrow::Status::OK();
    has_refused_ = true;
    return arrow::Status::OutOfMemory("over the limit");
  }

  std::atomic<int64_t> limit_ = 0;
  std::atomic<bool> has_refused_ = false;
};

}  // namespace prefopt
