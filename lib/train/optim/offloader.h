#pragma once

#include <array>
#include <functional>
#include <memory>

#include "train/optim/state.h"

namespace prefopt {

/// Passes an optimizer's state, which lies in the host's memory, through the device a chunk at a time.
///
/// There are three slots on the device, so that one chunk can arrive and another leave while a third is
/// updated. The copies of each direction have a stream of their own.
class Offloader {
 public:
  static constexpr int64_t kSlots = 3;
  /// The most elements of a chunk. A copy of its 8-bit codes is still long enough for the link's full rate.
  static constexpr int64_t kLongestChunk = int64_t{1} << 22;
  /// The elements of a chunk. A small state has several too, so that it takes the same path as a large one.
  static int64_t chunk_size(int64_t elements);

  /// Works on a chunk that is on the device. `begin` and `size` are its place in the rank's shard.
  using Update = std::function<void(int64_t begin, int64_t size, std::span<const StateBuffer> chunk)>;

  /// Pins `state`, which holds a shard of `elements` elements. Without `has_streams`, as on a CPU, nothing is
  /// pinned and each copy ends before the next begins.
  Offloader(std::vector<StateBuffer> state, int64_t elements, at::Device device, bool has_streams);

  /// Calls `update` with each chunk in turn, and returns once the host has all the new values.
  void pass(const Update& update);

 private:
  using Handle = std::shared_ptr<void>;
  struct Slot {
    std::vector<StateBuffer> buffers;
    Handle emptied;  ///< an event after the copy that last took a chunk from it
  };

  void copy(const Handle& stream, const at::Tensor& to, const at::Tensor& from) const;
  /// Makes the later work of the stream `later` wait for the work that `earlier` has now.
  void order(void* earlier, void* later) const;

  // The streams come last, so that they end before the memory that their copies use.
  std::vector<StateBuffer> state_;
  int64_t elements_;
  bool has_streams_;
  std::vector<Handle> pins_;
  std::array<Slot, kSlots> slots_;
  Handle event_;
  Handle uploads_;
  Handle downloads_;
};

}  // namespace prefopt
