#pragma once

#include <new>
#include <vector>

namespace prefopt::ops::cpu {

/// An allocator that aligns to a cache line. It throws when memory runs out, where Highway's returns null.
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
