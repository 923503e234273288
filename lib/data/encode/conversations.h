#pragma once

#include <algorithm>

#include "base/os/files.h"
#include "data/example.h"
#include "data/rows/row.h"

// Tracks the conversations that a run trains on, so that none of them counts as held out.
namespace prefopt {

/// A key for the user's first turn, or for all of a plain prompt. Spaces, case, the system prompt and the
/// later turns do not change it.
uint64_t conversation_key(const Row& row);

/// A set of conversations' keys.
class Conversations {
 public:
  Conversations() = default;
  explicit Conversations(std::vector<uint64_t> keys);
  /// Reads a file that holds the result of bytes(). A missing file gives an empty set.
  explicit Conversations(const fs::path& path);

  [[nodiscard]] std::string bytes() const;
  void add(const Conversations& other);
  [[nodiscard]] bool contains(uint64_t key) const;
  /// Removes the examples of these conversations from `examples`, and returns them.
  template <class Item>
  std::vector<Item> take_from(std::vector<Item>& examples) const {
    const auto own = std::ranges::stable_partition(
        examples, [&](const Item& example) { return !contains(example.conversation_key); });
    std::vector<Item> taken(std::make_move_iterator(own.begin()), std::make_move_iterator(own.end()));
    examples.erase(own.begin(), own.end());
    return taken;
  }

 private:
  std::vector<uint64_t> keys_;  ///< sorted
};

}  // namespace prefopt
