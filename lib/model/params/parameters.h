#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>

#include "model/params/layout.h"
#include "model/params/partition.h"
#include "model/params/weight_gatherer.h"

namespace prefopt {

/// Allocates a buffer of zeros. On the CPU it takes memory only once it is written.
at::Tensor flat_zeros(int64_t size, const at::TensorOptions& options);

/// A weight as an op sees it: its value, and the sink that its gradient is added into in place.
struct Weight {
  at::Tensor value;     ///< in the compute type
  at::Tensor gradient;  ///< float32; undefined for a frozen weight
  /// The elements between per-sample gradients in a private run, where `gradient` is the first unit's sink.
  int64_t unit_stride = 0;

  /// A matrix's per-sample gradients for the first `units` privacy units, as [units, rows, columns].
  [[nodiscard]] at::Tensor per_sample_gradients(int64_t units) const {
    return gradient.as_strided({units, gradient.size(0), gradient.size(1)},
                               {unit_stride, gradient.size(1), 1});
  }
};

/// A model's weights and gradients, as flat buffers with named views. Master weights and gradients are
/// float32, since bf16 would round most updates away. Arithmetic in bf16 reads a rounded copy.
class Parameters {
 public:
  /// Frozen weights are held once, in the compute type, and have no gradients.
  enum class Use : uint8_t { trained, frozen };

  /// The buffers for a block's gathered weights and gradients under ZeRO-3. The first and the last block are
  /// resident, and the layers between them alternate between two slots.
  struct Window {
    at::Tensor weights;
    at::Tensor gradients;  ///< undefined for frozen weights
  };

  /// Only frozen parameters may have `formats`.
  explicit Parameters(const Layout& layout, const at::TensorOptions& arithmetic = at::kFloat,
                      Use use = Use::trained, ShardSpec sharding = {}, const QuantizedFormats& formats = {});

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const Partition& partition() const { return partition_; }
  /// The master weights. If there is a copy() to compute with, ZeRO-1 keeps only this rank's shard of them,
  /// and
  /// offloading keeps them on the host.
  [[nodiscard]] const at::Tensor& values() const { return values_; }
  [[nodiscard]] const at::Tensor& gradients() const { return gradients_; }
  /// The weights rounded to the compute type. Undefined if values() already has that type.
  [[nodiscard]] const at::Tensor& copy() const { return copy_; }
  /// The weights that the forward and the backward read. Only ZeRO-3 shards them, and the gradients.
  [[nodiscard]] const at::Tensor& working() const { return copy_.defined() ? copy_ : values_; }

  /// The bytes of the weights that the forward reads from the device's own memory.
  [[nodiscard]] int64_t working_bytes() const {
    return static_cast<int64_t>(working().nbytes() +
                                (on_host_.defined() && values_.is_cpu() ? on_host_.nbytes() : 0));
  }
  /// Allocates zeros for state that only the optimizer reads: on the device, or on the host under offloading.
  [[nodiscard]] at::Tensor new_shard(int64_t size, at::ScalarType type) const;

  /// A window for each block under ZeRO-3, and otherwise none.
  [[nodiscard]] const std::vector<Window>& windows() const { return windows_; }
  [[nodiscard]] bool is_resident(size_t block) const { return block == 0 || block + 1 == windows_.size(); }
  /// Gathers each layer's weights under ZeRO-3. Null in other modes.
  [[nodiscard]] const std::shared_ptr<WeightGatherer>& gatherer() const { return gatherer_; }
  void set_gatherer(std::shared_ptr<WeightGatherer> gatherer) { gatherer_ = std::move(gatherer); }

  /// Allocates per-sample gradients for `units` privacy units. Weights that are looked up from now on add to
  /// these in place of gradients().
  void enable_per_sample_gradients(int64_t units);
  /// The per-sample gradients, [units, flat]; undefined before enable_per_sample_gradients().
  [[nodiscard]] const at::Tensor& per_sample_gradients() const { return per_sample_gradients_; }

  /// Sets one parameter. `fill` writes a contiguous tensor of its shape, which is quantised if the parameter
  /// has a format.
  void assign(const Parameter& parameter, const std::function<void(const at::Tensor&)>& fill) const;
  /// Sets a quantised parameter to the bytes of its matrices.
  void assign_codes(const Parameter& parameter, const at::Tensor& bytes) const;
  /// Views of a quantised parameter.
  [[nodiscard]] std::vector<QuantizedMatrix> matrices(const Parameter& parameter) const;
  /// One parameter's master weights, which must not be sharded.
  [[nodiscard]] at::Tensor master(const Parameter& parameter) const;
  /// Views of one parameter. Undefined tensors if the model has none of that name.
  [[nodiscard]] Weight weight(const std::string& name) const { return joined(name, name); }
  /// Views of the parameters from `first` to `last` as one weight. The layout must have added them together.
  [[nodiscard]] Weight joined(const std::string& first, const std::string& last) const;

  /// Initialises as transformers does: normal matrices, biases at zero, and norms at `neutral_norm`.
  void randomize(double deviation, uint64_t seed, double neutral_norm = 1);

 private:
  void open_windows();
  /// The block that holds an element.
  [[nodiscard]] size_t block_at(int64_t element) const;
  /// Returns views of a range within one block, in the buffers that the forward and the backward use.
  [[nodiscard]] Window view_of(int64_t begin, int64_t size) const;
  /// Copies flat values that start at `begin` to all the buffers that hold any of them.
  void place(int64_t begin, const at::Tensor& flat) const;

  Layout layout_;
  Partition partition_;
  at::Tensor values_;
  at::Tensor gradients_;
  at::Tensor per_sample_gradients_;
  at::Tensor copy_;
  at::Tensor on_host_;  ///< the parameter that is outside the flat buffers, if any; pinned for a GPU
  std::vector<Window> windows_;
  std::shared_ptr<WeightGatherer> gatherer_;
};

}  // namespace prefopt
