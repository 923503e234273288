#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>

#include "params/layout.h"
#include "params/partition.h"

namespace prefopt {

/// A buffer of zeros. On the CPU it takes memory only once it is written.
at::Tensor flat_zeros(int64_t size, const at::TensorOptions& options);

/// A weight as an op sees it: its value, and the sink that its gradient is added into in place.
struct Weight {
  at::Tensor value;     ///< in the type of the arithmetic
  at::Tensor gradient;  ///< float32; undefined for a frozen weight
  /// In a private run `gradient` is the first privacy unit's sink, and each other's lies this far after the
  /// last.
  int64_t unit_stride = 0;

  /// The sinks of a matrix for the first so many units, as [units, rows, columns].
  [[nodiscard]] at::Tensor unit_gradients(int64_t units) const {
    return gradient.as_strided({units, gradient.size(0), gradient.size(1)},
                               {unit_stride, gradient.size(1), 1});
  }
};

/// A model's weights and gradients, as flat buffers with named views. Master weights and gradients are
/// float32, since bf16 would round most updates away. Arithmetic in bf16 reads a rounded copy.
class Parameters {
 public:
  /// Frozen weights are held once, in the type of the arithmetic, and have no gradients.
  enum class Use : uint8_t { trained, frozen };

  explicit Parameters(Layout layout, const at::TensorOptions& arithmetic = at::kFloat, Use use = Use::trained,
                      Sharing sharing = {});

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const Partition& partition() const { return partition_; }
  /// The master weights. Where they are sharded and the arithmetic has a copy to read, only this rank's
  /// shard.
  [[nodiscard]] const at::Tensor& values() const { return values_; }
  [[nodiscard]] const at::Tensor& gradients() const { return gradients_; }
  /// Undefined where the values are in the type of the arithmetic.
  [[nodiscard]] const at::Tensor& copy() const { return copy_; }
  /// What the arithmetic reads, which is always whole.
  [[nodiscard]] const at::Tensor& working() const { return copy_.defined() ? copy_ : values_; }

  /// Gives the weights that are looked up from now on a sink for each of so many privacy units, in place of
  /// gradients().
  void keep_gradients_by_unit(int64_t units);
  /// [units, flat]; undefined unless they are kept.
  [[nodiscard]] const at::Tensor& unit_gradients() const { return unit_gradients_; }

  /// Sets one parameter, by having `fill` write a contiguous tensor of its shape.
  void assign(const Parameter& parameter, const std::function<void(const at::Tensor&)>& fill) const;
  /// One parameter's master weights, which must be whole.
  [[nodiscard]] at::Tensor master(const Parameter& parameter) const;
  /// Views of one parameter. Undefined tensors if the model has none of that name.
  [[nodiscard]] Weight weight(const std::string& name) const { return joined(name, name); }
  /// Views of the parameters from `first` to `last`, which were added together, as one.
  [[nodiscard]] Weight joined(const std::string& first, const std::string& last) const;

  /// As transformers starts a model: normal matrices, biases at zero, and norms at `neutral_norm`.
  void randomize(double deviation, uint64_t seed, double neutral_norm = 1);

 private:
  Layout layout_;
  Partition partition_;
  at::Tensor values_;
  at::Tensor gradients_;
  at::Tensor unit_gradients_;
  at::Tensor copy_;
};

}  // namespace prefopt
