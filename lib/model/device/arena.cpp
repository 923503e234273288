#include "model/device/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/arithmetic.h"

namespace prefopt {
namespace {

/// The first page boundary from `address` on.
char* page_from(char* address) {
  const auto number = std::bit_cast<intptr_t>(address);
  return address + (round_up(number, Arena::kPage) - number);
}

/// Maps whole pages, at `wanted` if that address is free. Returns null if the system refuses.
char* map_pages(char* wanted, size_t bytes) {
  const size_t padded = bytes + Arena::kPage;
  void* memory = ::mmap(wanted, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  char* const begin = page_from(static_cast<char*>(memory));
  const size_t before = begin - static_cast<char*>(memory);
  if (before > 0) ::munmap(memory, before);
  ::munmap(begin + bytes, Arena::kPage - before);
  ::madvise(begin, bytes, MADV_HUGEPAGE);  // A refusal only costs time.
  return begin;
}

}  // namespace

void Arena::add_free(char* begin, size_t size) {
  if (size == 0) return;
  if (const auto next = free_.extract(begin + size)) size += next.mapped();
  const auto after = free_.lower_bound(begin);
  if (after != free_.begin() && std::prev(after)->first + std::prev(after)->second == begin) {
    std::prev(after)->second += size;
  } else {
    free_.emplace_hint(after, begin, size);
  }
}

bool Arena::grow_for(size_t bytes, size_t most_mapped) {
  // This address is far from the heap and the libraries, so that each mapping can continue the last.
  constexpr uintptr_t kFirstAddress = uintptr_t{1} << 45;
  char* const wanted = top_ != nullptr ? top_ : std::bit_cast<char*>(kFirstAddress);
  const auto last = std::ranges::find(free_, top_, [](const auto& hole) { return hole.first + hole.second; });
  for (const size_t reusable : {last != free_.end() ? last->second : 0, size_t{0}}) {
    const size_t more = round_up(static_cast<int64_t>(bytes - reusable), kPage);
    char* const begin = mapped_ + more <= most_mapped ? map_pages(wanted, more) : nullptr;
    if (begin == nullptr) return false;
    if (begin == wanted || more >= bytes) {
      mapped_ += more;
      top_ = begin + more;
      add_free(begin, more);
      return true;
    }
    ::munmap(begin, more);
  }
  return false;
}

void Arena::release_pages() {
  for (const auto& [begin, size] : std::exchange(free_, {})) {
    char* const first = std::min(page_from(begin), begin + size);
    const size_t whole = (begin + size - first) / kPage * kPage;
    if (whole > 0) ::munmap(first, whole);
    mapped_ -= whole;
    add_free(begin, first - begin);
    add_free(first + whole, begin + size - first - whole);
  }
}

void* Arena::take(size_t bytes, size_t most_mapped) {
  if (bytes > std::numeric_limits<int64_t>::max() / 2) return nullptr;
  bytes = round_up(std::max<int64_t>(static_cast<int64_t>(bytes), 1), kAlignment);
  const std::scoped_lock lock(mutex_);
  const auto has_room = [&](const auto& hole) { return hole.second >= bytes; };
  if (std::ranges::none_of(free_, has_room) && !grow_for(bytes, most_mapped)) {
    release_pages();  // Holes that are each too small may be enough together.
    if (!grow_for(bytes, most_mapped)) return nullptr;
  }
  const auto hole = std::ranges::find_if(free_, has_room);
  const auto [begin, size] = *hole;
  taken_.emplace(begin, bytes);
  free_.erase(hole);
  add_free(begin + bytes, size - bytes);
  return begin;
}

bool Arena::deallocate(void* block) {
  const std::scoped_lock lock(mutex_);
  const auto taken = taken_.extract(block);
  if (taken) add_free(static_cast<char*>(block), taken.mapped());
  return !taken.empty();
}

size_t Arena::mapped_bytes() const {
  const std::scoped_lock lock(mutex_);
  return mapped_;
}

}  // namespace prefopt
