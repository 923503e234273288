#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "model/footprint.h"
#include "model/layer.h"
#include "model/stream_tensors.h"
#include "ops/backend.h"
#include "ops/head.h"

namespace prefopt {

/// Streams to summed log-probs, and their gradient back into the parameters; or a text to its next logits. No
/// autograd graph is built: the backward is written out, a layer at a time. Nothing here waits for the device
/// or depends on a tensor's values.
class Decoder {
 public:
  /// One stream's way through the decoder, kept for its backward.
  struct Pass {
    at::Tensor scores;  ///< float64 [examples, columns], as Stream describes them
    LayerContext context;
    std::vector<LayerActivations> layers;
    at::Tensor last_sum;  ///< the scored rows before the final norm
    ops::HeadPass head;
  };

  /// `adapter` may be null.
  Decoder(const ModelSpec& spec, const Parameters& parameters, const ops::Backend& backend,
          const Thrift& thrift = {}, const Adapter* adapter = nullptr);

  [[nodiscard]] const ops::Backend& backend() const { return backend_; }
  [[nodiscard]] at::Device device() const { return backend_.options.device(); }
  [[nodiscard]] const Thrift& thrift() const { return thrift_; }
  void set_thrift(const Thrift& thrift) { thrift_ = thrift; }

  /// The scores alone, keeping nothing and dropping nothing.
  [[nodiscard]] at::Tensor score(const StreamTensors& stream) const { return run(stream, false).scores; }
  [[nodiscard]] Pass forward(const StreamTensors& stream) const;

  /// Adds to the parameters' gradients. Tells `layer_done` of each layer, last to first, once its own are
  /// complete.
  void backward(const StreamTensors& stream, Pass pass, const at::Tensor& d_scores,
                const std::function<void(int64_t)>& layer_done = {}) const;

  /// What is known of a text that is being decoded. It starts empty.
  using Cache = std::vector<ops::KeyValueCache>;
  /// Runs the text's next tokens, and returns the logits of the one after them.
  [[nodiscard]] at::Tensor next_logits(TokenSpan tokens, Cache& cache) const;

 private:
  [[nodiscard]] Residual embed(const at::Tensor& tokens) const;
  /// Those that index a LayerContext.
  [[nodiscard]] size_t layer_kinds() const { return spec_.window > 0 ? 2 : 1; }
  /// With nothing but the angles.
  [[nodiscard]] LayerContext context_at(const at::Tensor& positions) const;
  [[nodiscard]] LayerContext context_for(const StreamTensors& stream, bool training) const;
  [[nodiscard]] Pass run(const StreamTensors& stream, bool keep) const;

  ops::Backend backend_;
  ModelSpec spec_;
  Footprint footprint_;
  Thrift thrift_;
  std::array<at::Tensor, 2> rope_frequencies_;
  Weight embedding_;
  std::vector<Layer> layers_;
  Norm final_norm_;
  Weight head_;
};

}  // namespace prefopt
