#pragma once

#include <new>
#include <vector>

namespace prefopt::ops::cpu {

/// Starts a block on a cache line. Highway's own returns null when memory runs out, where this throws.
template <class T>
struct LineAligned {
  using value_type = T;
  static constexpr std::align_val_t kLine{64};

  T* allocate(size_t count) { return static_cast<T*>(::operator new(count * sizeof(T), kLine)); }
  void deallocate(T* block, size_t /*count*/) { ::operator delete(block, kLine); }
  bool operator==(const LineAligned&) const = default;
};

/// A kernel's own working memory.
using Floats = std::vector<float, LineAligned<float>>;

}  // namespace prefopt::ops::cpu
