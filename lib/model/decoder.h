#pragma once

#include <functional>
#include <vector>

#include "model/footprint.h"
#include "model/ops/backend.h"
#include "model/teacher_states.h"
#include "model/weight_store.h"

namespace prefopt {

/// Runs a model: forward and backward on a stream, or one decoding pass on several texts. No autograd graph
/// is built, since each part has its own backward. Nothing waits for the device or branches on a tensor's
/// values, except the plain version of a mixture of experts.
class Decoder {
 public:
  /// The activations that a stream's forward pass keeps for its backward.
  struct Pass {
    StreamContext context;
    std::vector<Layer::Activations> layers;
    Head::Pass head;

    [[nodiscard]] const at::Tensor& predictions() const { return head.predictions; }
  };
  /// A callback for the moment when the backward has finished a block and all later ones.
  using BlockDone = std::function<void(size_t block)>;

  /// `adapter` may be null.
  Decoder(const ModelSpec& spec, const Parameters& parameters, const ops::Backend& backend,
          const MemoryOptions& memory_options = {}, const Adapter* adapter = nullptr);

  [[nodiscard]] const ops::Backend& backend() const { return backend_; }
  [[nodiscard]] const Head& head() const { return spec_.head; }
  /// Whether decoding gives the same bits however a text is cut into pieces.
  [[nodiscard]] bool decodes_any_cut_alike() const {
    return backend_.kernels == ops::Kernels::cpu && backend_.type() == at::kFloat && !spec_.is_recurrent;
  }
  [[nodiscard]] at::Device device() const { return backend_.options.device(); }
  [[nodiscard]] const MemoryOptions& memory_options() const { return memory_options_; }
  void set_memory_options(const MemoryOptions& options) { memory_options_ = options; }
  /// Shows each projection's input to `observer` in all later passes on a stream.
  void observe(InputObserver observer) { observer_ = std::move(observer); }

  /// Makes each later prediction a comparison with the teacher, which must outlive the decoder.
  void set_teacher(const TeacherStates& teacher) {
    teacher_ = &teacher;
    footprint_.add_teacher(teacher.width());
  }
  [[nodiscard]] at::Tensor head_weight() const;

  /// Whether the weights are fully sharded, so that each pass is a collective.
  [[nodiscard]] bool is_sharded() const { return weights_.gatherer() != nullptr; }
  /// Takes part in the other ranks' remaining passes. Every rank must call this after its own passes, however
  /// many it ran or abandoned.
  void serve_other_ranks() const {
    if (is_sharded()) weights_.gatherer()->serve();
  }

  /// Returns a stream's predictions, without dropout and without keeping activations.
  [[nodiscard]] at::Tensor predict(const StreamTensors& stream) const;
  /// Returns the input of the head's projection for each prediction, as predict() would compute it.
  [[nodiscard]] at::Tensor last_states(const StreamTensors& stream) const;
  /// Beside a teacher, the pass's predictions are filled in only by the backward.
  [[nodiscard]] Pass forward(const StreamTensors& stream) const;
  /// Adds to the parameters' gradients, and calls `block_done` for each layer's block, last to first.
  void backward(const StreamTensors& stream, Pass pass, const at::Tensor& d_predictions,
                const BlockDone& block_done = {}) const;

  /// Runs the next tokens of several texts in one pass. Returns the logits of the token after each text:
  /// [texts, vocabulary]. The next pass may overwrite them.
  [[nodiscard]] at::Tensor next_logits(std::span<const Continuation> texts, DecodingCache& cache) const;
  /// The memory that decoding takes, in passes of up to `tokens` tokens.
  [[nodiscard]] DecodingBytes decoding_bytes(int64_t tokens) const { return footprint_.of_decoding(tokens); }

 private:
  [[nodiscard]] Execution execution() const {
    return {backend_.type(), backend_.on_gpu(), backend_.kernels != ops::Kernels::plain};
  }
  /// Returns a context with only the RoPE angles and the query scales filled in.
  [[nodiscard]] StreamContext context_at(const at::Tensor& positions) const;
  [[nodiscard]] BlockContext borrow(size_t block, const StreamContext& context) const {
    return {context, weights_.acquire(block)};
  }
  /// Runs all but the head.
  [[nodiscard]] std::pair<Pass, Residual> run_layers(const StreamTensors& stream, bool training) const;
  [[nodiscard]] Pass run(const StreamTensors& stream, bool training) const;
  [[nodiscard]] BlockContext borrow_head(const StreamContext& context) const {
    return borrow(spec_.blocks.size() - 1, context);
  }
  [[nodiscard]] at::Tensor decode(const DecodingPass& pass) const;

  ops::Backend backend_;
  ModelSpec spec_;
  WeightStore weights_;
  Footprint footprint_;
  MemoryOptions memory_options_;
  std::vector<at::Tensor> rope_frequencies_;
  InputObserver observer_;
  const TeacherStates* teacher_ = nullptr;
};

}  // namespace prefopt
