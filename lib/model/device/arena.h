#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <mutex>
#include <unordered_map>

namespace prefopt {

/// An allocator of large blocks of host memory, on huge pages that are faulted in once. It is first-fit and
/// merges free neighbours, so its size stays near the peak in use. malloc's heap does not, since small blocks
/// that live long get between the large ones.
class Arena {
 public:
  static constexpr size_t kAlignment = 64;
  static constexpr size_t kPage = size_t{2} << 20;

  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  /// Unmaps the pages. Every block must have been freed before.
  ~Arena() { release_pages(); }

  /// Allocates a block. Returns null if the system refuses, or if the arena would outgrow `most_mapped`.
  void* take(size_t bytes, size_t most_mapped = std::numeric_limits<size_t>::max());
  /// Frees a block. Returns false if the block is not from this arena.
  bool deallocate(void* block);
  [[nodiscard]] size_t mapped_bytes() const;

 private:
  void add_free(char* begin, size_t size);
  bool grow_for(size_t bytes, size_t most_mapped);
  /// Unmaps every whole page that is free.
  void release_pages();

  mutable std::mutex mutex_;
  std::map<char*, size_t> free_;
  std::unordered_map<void*, size_t> taken_;
  char* top_ = nullptr;  ///< the end of the latest mapping
  size_t mapped_ = 0;
};

}  // namespace prefopt
