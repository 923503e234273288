#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <memory>
#include <vector>

#include "data/stream/packing.h"
#include "model/ops/attention/rope.h"

namespace prefopt::ops {

/// The heads of attention. A token's `qkv` holds its query heads, then its key heads, then its value heads.
struct Heads {
  int64_t query;
  int64_t key_value;
  int64_t width;
  double scale = 1 / std::sqrt(width);  ///< multiplies the scores
  int64_t window = 0;                   ///< how many positions a query sees, its own included; 0 for all

  /// Whether a GPU runs these heads with flash attention, and not with the memory-efficient kernel.
  [[nodiscard]] bool uses_flash(at::ScalarType type) const { return type != at::kFloat && width <= 256; }

  auto operator<=>(const Heads&) const = default;
};

struct Attended {
  at::Tensor out;                ///< [tokens, query heads * width]
  std::vector<at::Tensor> kept;  ///< the other tensors that the kernel's backward needs
};

/// Causal grouped-query attention over the sequences of one stream. It is made once and serves every layer
/// that has the same heads.
class Attention {
 public:
  explicit Attention(const Heads& heads) : heads_(heads) {}
  Attention(const Attention&) = delete;
  Attention& operator=(const Attention&) = delete;
  virtual ~Attention() = default;

  [[nodiscard]] virtual Attended forward(const at::Tensor& qkv) const = 0;
  /// The log-sum-exp of each query's scores: [tokens, query heads], in float32 at least.
  [[nodiscard]] virtual at::Tensor log_sums(const Attended& attended) const = 0;
  /// The gradient of `qkv`.
  [[nodiscard]] virtual at::Tensor backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                            const Attended& attended) const = 0;
  /// The gradient of `qkv` as it was before RoPE.
  [[nodiscard]] virtual at::Tensor backward_through_rope(Kernels kernels, const at::Tensor& d_out,
                                                         const at::Tensor& qkv, const Attended& attended,
                                                         const Angles& angles) const {
    at::Tensor d_qkv = backward(d_out, qkv, attended);
    rope_backward(kernels, d_qkv, heads_.query + heads_.key_value, heads_.width, angles);
    return d_qkv;
  }

 protected:
  Heads heads_;
};

/// Attention by the CPU's vector kernel, in float32. It reads a shared prefix once for all that follows it.
std::unique_ptr<Attention> tiled_attention(const std::vector<Sequence>& sequences, Heads heads);
/// The plain version of attention: LibTorch's flash kernel on each sequence in turn, in float32 at least.
std::unique_ptr<Attention> sequence_attention(const std::vector<Sequence>& sequences, Heads heads);

/// Varlen attention on a GPU: flash attention or the memory-efficient kernel, by Heads::uses_flash(). The
/// packing is device data, so that one captured graph serves any stream of its shape. Only flash attention
/// takes trunks, and only where no window cuts in.
std::unique_ptr<Attention> packed_attention(Kernels kernels, const Packing<at::Tensor>& packing,
                                            const Shape& shape, Heads heads);

}  // namespace prefopt::ops
