#include "model/device/arena.h"

#include <algorithm>
#include <bit>
#include <span>

#include "base/random.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

constexpr size_t kPage = Arena::kPage;

TEST_CASE("an arena's blocks never overlap, and its size follows what is in use") {
  Arena arena;
  Random random(5, 0);
  std::vector<std::span<char>> blocks;
  size_t in_use = 0;
  size_t most = 0;
  for (int round = 0; round < 3000; ++round) {
    if (blocks.size() > 20 + random.below(40)) {
      std::swap(blocks[random.below(blocks.size())], blocks.back());
      REQUIRE(arena.deallocate(blocks.back().data()));
      in_use -= blocks.back().size();
      blocks.pop_back();
      continue;
    }
    const size_t size = 1 + random.below(kPage);
    const std::span block(static_cast<char*>(arena.take(size)), size);
    REQUIRE(std::bit_cast<uintptr_t>(block.data()) % Arena::kAlignment == 0);
    REQUIRE(std::ranges::none_of(blocks, [&](std::span<char> other) {
      return other.begin() < block.end() && block.begin() < other.end();
    }));
    block.front() = block.back() = 1;
    blocks.push_back(block);
    most = std::max(most, in_use += size);
  }
  const size_t mapped = arena.mapped_bytes();
  CHECK(mapped < most * 3 / 2);
  for (const std::span<char> block : blocks) arena.deallocate(block.data());
  CHECK(arena.deallocate(arena.take(mapped, mapped)));
  CHECK_FALSE(arena.deallocate(&in_use));
}

TEST_CASE("an arena stays within its cap, and gives up its holes to do so") {
  Arena arena;
  std::vector<void*> blocks(8);
  for (void*& block : blocks) block = arena.take(kPage, 8 * kPage);
  CHECK((arena.take(1, 8 * kPage) == nullptr));
  for (size_t index = 0; index < blocks.size(); index += 2) CHECK(arena.deallocate(blocks[index]));
  CHECK((arena.take(5 * kPage, 8 * kPage) == nullptr));
  CHECK(arena.deallocate(arena.take(4 * kPage, 8 * kPage)));
  CHECK(arena.mapped_bytes() == 8 * kPage);
  CHECK((arena.take(size_t{1} << 62) == nullptr));
  for (size_t index = 1; index < blocks.size(); index += 2) CHECK(arena.deallocate(blocks[index]));
}

}  // namespace
}  // namespace prefopt::test
