#pragma once

#include <any>

#include "model/decoding.h"
#include "model/layers/context.h"

namespace prefopt {

/// The bytes that are needed only while a sublayer runs.
struct ScratchBytes {
  int64_t per_token = 0;
  int64_t per_key = 0;
  int64_t per_sequence = 0;
  int64_t per_padded_key = 0;  ///< as if each sequence had as many keys as the longest

  auto operator<=>(const ScratchBytes&) const = default;
};

/// One branch of a layer, such as attention or an MLP, from [tokens, hidden] to the same shape. Its
/// constructor declares its parameters and LoRA targets in a Block. It holds no weights and no state, and
/// Layer has the norms and the residual stream around it.
class Sublayer {
 public:
  /// Whether the output is needed. A forward pass that is only recomputed for the backward may skip it.
  enum class Output : uint8_t { needed, unused };

  Sublayer() = default;
  Sublayer(const Sublayer&) = delete;
  Sublayer& operator=(const Sublayer&) = delete;
  virtual ~Sublayer() = default;

  /// Returns the output, and leaves in `saved` all that the backward needs besides `x`.
  virtual at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                             Output output) const = 0;
  /// Returns the gradient of `x`, and adds to the parameters' gradients.
  [[nodiscard]] virtual at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                            const BlockContext& block) const = 0;
  /// Runs the next tokens of several texts. The default suits a sublayer that needs no cache.
  [[nodiscard]] virtual at::Tensor decode(const at::Tensor& x, const BlockContext& block,
                                          const DecodingPass& /*pass*/) const {
    std::any saved;
    return forward(x, block, saved, Output::needed);
  }

  /// The elements that forward() saves for each token, apart from LoRA's bottlenecks.
  [[nodiscard]] virtual int64_t saved_elements() const = 0;
  /// The additional bytes that forward() saves for each token with some kernels.
  [[nodiscard]] virtual int64_t extra_saved_bytes(const Execution& /*execution*/) const { return 0; }
  [[nodiscard]] virtual ScratchBytes scratch_bytes(const Execution& execution) const = 0;
  [[nodiscard]] virtual DecodingBytes decoding_bytes(const Execution& /*execution*/) const { return {}; }
  /// The multiply-adds of one token with the weights, in the forward pass.
  [[nodiscard]] virtual int64_t weight_macs() const = 0;
  /// The multiply-adds between the first `length` tokens of a text, in the forward pass.
  [[nodiscard]] virtual int64_t mixing_macs(int64_t /*length*/) const { return 0; }
};

}  // namespace prefopt
