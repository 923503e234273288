#include "train/dist/zero3.h"

#include <algorithm>

#include "model/device/memory.h"
#include "model/device/profile.h"

namespace prefopt {
namespace {

class Zero3 final : public WeightGatherer {
 public:
  Zero3(Parameters parameters, Group& group)
      : parameters_(std::move(parameters)), group_(group), layers_(parameters_.windows().size() - 2) {}

  void begin(Pass pass) override { static_cast<void>(vote(pass)); }

  void advance(size_t block) override {
    TORCH_CHECK(turn_ < turns_ && block_of(turn_) == block, "a layer was borrowed out of turn");
    take_turn();
  }

  void serve() override {
    while (vote(Pass::none)) {
    }
  }

  void reduce_resident() override {
    for (const size_t block : {layers_ + 1, size_t{0}}) begin_scatter(block);
    finish_scatter();
  }

  void gather_resident() override {
    for (const size_t block : {size_t{0}, layers_ + 1}) begin_gather(block).wait();
    slots_ = {};
  }

 private:
  struct Slot {
    size_t block = 0;  ///< 0 while it holds no layer
    Collective gather;
  };

  /// The block of a turn. A pass takes the layers from first to last, and its backward from last to first.
  [[nodiscard]] size_t block_of(size_t turn) const { return turn < layers_ ? turn + 1 : 2 * layers_ - turn; }
  [[nodiscard]] Slice own_slice(size_t block) const {
    const Layout& layout = parameters_.layout();
    return parameters_.partition().owned(layout.block_offset(block), layout.block_offset(block + 1)).front();
  }

  /// Ends the last pass, and begins the one that any rank wants. Returns whether there is one.
  bool vote(Pass own) {
    const HostMemoryCap lifted(kUnlimitedBytes);  // A collective that fails cannot be done again.
    const TimedOp timed("gathering and scattering");
    while (turn_ < turns_) take_turn();
    end_turn();
    finish_scatter();
    const Pass pass = std::ranges::max(group_.all_gather(own));
    TORCH_CHECK(own == Pass::none || own == pass, "the ranks run different kinds of pass");
    turn_ = 0;
    turns_ = static_cast<size_t>(pass) * layers_;
    return pass != Pass::none;
  }

  /// Starts to reduce the gradients of the last turn, if that was a backward.
  void end_turn() {
    if (turn_ > layers_ && parameters_.gradients().defined()) begin_scatter(block_of(turn_ - 1));
  }

  void take_turn() {
    const HostMemoryCap lifted(kUnlimitedBytes);
    const TimedOp timed("gathering and scattering");
    const size_t block = block_of(turn_);
    prefetch(block);
    slots_[block % 2].gather.wait_on_device();
    // The scatter of two turns ago ends here, and so frees this layer's slot for gradients.
    end_turn();
    if (++turn_ < turns_) prefetch(block_of(turn_));
  }

  void prefetch(size_t block) {
    if (Slot& slot = slots_[block % 2]; slot.block != block) slot = {block, begin_gather(block)};
  }

  Collective begin_gather(size_t block) {
    return group_.all_gather_into(parameters_.windows()[block].weights,
                                  parameters_.partition().view(parameters_.working(), own_slice(block)));
  }

  /// This rank's part of a block's window of gradients.
  [[nodiscard]] at::Tensor own_gradients(size_t block) const {
    return parameters_.windows()[block].gradients.view({group_.size(), -1})[group_.rank()];
  }

  void begin_scatter(size_t block) {
    finish_scatter();
    scatter_ = {block, group_.reduce_scatter(parameters_.windows()[block].gradients, own_gradients(block))};
  }

  void finish_scatter() {
    if (!scatter_) return;
    const auto [block, collective] = *scatter_;
    scatter_.reset();
    collective.wait_on_device();
    parameters_.partition().view(parameters_.gradients(), own_slice(block)).add_(own_gradients(block));
    parameters_.windows()[block].gradients.zero_();
  }

  Parameters parameters_;  ///< shares its buffers with the model's
  Group& group_;
  size_t layers_;
  size_t turn_ = 0;
  size_t turns_ = 0;
  std::array<Slot, 2> slots_{};
  std::optional<std::pair<size_t, Collective>> scatter_;
};

}  // namespace

void connect_shards(Parameters& parameters, Group& group) {
  if (!parameters.windows().empty()) parameters.set_gatherer(std::make_shared<Zero3>(parameters, group));
}

}  // namespace prefopt
