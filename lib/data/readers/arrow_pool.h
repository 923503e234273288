#pragma once

#include <arrow/memory_pool.h>

#include <atomic>

namespace prefopt {

/// The memory that Arrow decodes into. A file of a few bytes can stand for gigabytes, which must be refused
/// before they are taken.
class BoundedPool final : public arrow::ProxyMemoryPool {
 public:
  /// Buffers outlive their file's reader, so there is one pool, which outlives them all.
  static BoundedPool& instance() {
    static BoundedPool pool;
    return pool;
  }

  /// From now on it hands out at most so many bytes beyond those that are in use now.
  void allow(int64_t bytes) { limit_ = bytes_allocated() + bytes; }

  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    ARROW_RETURN_NOT_OK(check_room(size));
    return ProxyMemoryPool::Allocate(size, alignment, out);
  }
  /// The old bytes are held until they are copied.
  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment, uint8_t** memory) override {
    if (new_size > old_size) ARROW_RETURN_NOT_OK(check_room(new_size));
    return ProxyMemoryPool::Reallocate(old_size, new_size, alignment, memory);
  }

  /// Whether it has refused anything since the last call. Parquet does not pass the status on.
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
