#pragma once

#include <functional>
#include <vector>

#include "model/footprint.h"
#include "model/ops/backend.h"
#include "model/weight_store.h"

namespace prefopt {

/// Runs a model: from a stream to its predictions' log-probs and back to the parameters' gradients, or from
/// texts to their next logits. No autograd graph is built, since each part has its backward written out. Only
/// the plain version of a mixture of experts waits for the device or depends on a tensor's values.
class Decoder {
 public:
  /// What one stream's forward pass keeps for its backward.
  struct Pass {
    StreamContext context;
    std::vector<Layer::Activations> layers;
    Head::Pass head;

    [[nodiscard]] const at::Tensor& predictions() const { return head.predictions; }
  };
  /// Hears of a block once the backward has added all that it will to that block and the later ones.
  using BlockDone = std::function<void(size_t block)>;

  /// `adapter` may be null.
  Decoder(const ModelSpec& spec, const Parameters& parameters, const ops::Backend& backend,
          const MemoryOptions& memory_options = {}, const Adapter* adapter = nullptr);

  [[nodiscard]] const ops::Backend& backend() const { return backend_; }
  [[nodiscard]] at::Device device() const { return backend_.options.device(); }
  [[nodiscard]] const MemoryOptions& memory_options() const { return memory_options_; }
  void set_memory_options(const MemoryOptions& options) { memory_options_ = options; }

  /// Whether the weights are fully sharded, so that each pass is a collective.
  [[nodiscard]] bool is_sharded() const { return weights_.gatherer() != nullptr; }
  /// Every rank calls this after its passes, however many it ran or abandoned. See WeightGatherer::serve().
  void serve_other_ranks() const {
    if (is_sharded()) weights_.gatherer()->serve();
  }

  /// A stream's predictions, with no dropout and with nothing kept for a backward.
  [[nodiscard]] at::Tensor predict(const StreamTensors& stream) const {
    return run(stream, false).predictions();
  }
  [[nodiscard]] Pass forward(const StreamTensors& stream) const;
  /// Adds to the parameters' gradients, and tells `block_done` of each layer's block, last to first.
  void backward(const StreamTensors& stream, Pass pass, const at::Tensor& d_predictions,
                const BlockDone& block_done = {}) const;

  /// Runs the next tokens of several texts in one pass. Returns the logits of the token after each text:
  /// [texts, vocabulary]. The next pass may overwrite them.
  [[nodiscard]] at::Tensor next_logits(std::span<const Continuation> texts, DecodingCache& cache) const;
  /// The memory of decoding, in passes of up to so many tokens.
  [[nodiscard]] DecodingBytes decoding_bytes(int64_t tokens) const;

 private:
  [[nodiscard]] Execution execution() const {
    return {backend_.type(), backend_.on_gpu(), backend_.kernels != ops::Kernels::plain};
  }
  /// A context that has only what depends on the positions.
  [[nodiscard]] StreamContext context_at(const at::Tensor& positions) const;
  [[nodiscard]] BlockContext borrow(size_t block, const StreamContext& context) const {
    return {context, weights_.acquire(block)};
  }
  [[nodiscard]] Pass run(const StreamTensors& stream, bool training) const;
  [[nodiscard]] at::Tensor decode(const DecodingPass& pass) const;

  ops::Backend backend_;
  ModelSpec spec_;
  WeightStore weights_;
  Footprint footprint_;
  MemoryOptions memory_options_;
  std::vector<at::Tensor> rope_frequencies_;
};

}  // namespace prefopt
