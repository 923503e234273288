#pragma once

#include <ATen/ops/empty.h>

#include <map>

#include "data/text/token.h"
#include "model/device/gpu.h"
#include "model/ops/attention/kv_cache.h"
#include "model/ops/recurrent/state_cache.h"

// The cache that decoding keeps between passes, and the inputs of one pass.
namespace prefopt {

class Sublayer;
struct ModelSpec;

/// The CUDA graphs of passes in which every text has one new token, keyed by the number of texts.
class DecodingGraphs {
 public:
  /// Runs or replays `pass`. For each number of texts, the first call runs it to warm up the libraries, the
  /// second captures it, and later calls replay it.
  at::Tensor run(int64_t texts, const std::function<at::Tensor()>& pass);

 private:
  struct Graph {
    std::function<void()> replay;
    at::Tensor logits;
  };

  gpu::Recorder recorder_;
  std::map<int64_t, Graph> graphs_;
};

/// The KV cache and the recurrent states of all texts that are being decoded. It belongs to one decoder.
struct DecodingCache {
  /// One layer's cache, which the first pass allocates.
  struct Tensors {
    at::Tensor keys_and_values;  ///< a row for each token
    at::Tensor recent_inputs;    ///< the convolution's last inputs, with a row for each text
    at::Tensor states;           ///< the delta rule's states, with a row for each text
  };

  // After the texts' rows come a spare row that padding writes to, and the zero state of a new text.
  [[nodiscard]] int64_t spare_row() const { return rows; }
  [[nodiscard]] int64_t spare_state() const { return states; }
  [[nodiscard]] int64_t zero_state() const { return states + 1; }

  /// Allocates `shape` for each text and for the two rows after them, of which the last is zero.
  [[nodiscard]] at::Tensor new_states(std::vector<int64_t> shape, const at::TensorOptions& options) const {
    shape.insert(shape.begin(), zero_state() + 1);
    at::Tensor all = at::empty(shape, options);
    all[zero_state()].zero_();
    return all;
  }

  int64_t rows;    ///< the capacity in tokens
  int64_t states;  ///< the capacity in texts
  std::map<const Sublayer*, Tensors> layers{};
  at::Tensor lists{};  ///< the bytes of the latest pass's indices
  DecodingGraphs graphs{};
};

/// A text that is being decoded. A copy shares the tokens so far. To fork, give the copy its own later
/// `places` and its own `own_state`, and run it before the original.
struct DecodedText {
  std::vector<int64_t> places;  ///< the cache row of each token, including those to come
  int64_t own_state = 0;        ///< the cache row that the next pass writes the recurrent states to
  int64_t length = 0;
  int64_t last_state = 0;  ///< the cache row that the latest pass wrote the recurrent states to
};

/// The next tokens of a text, whose `places` must cover them.
struct Continuation {
  DecodedText* text;
  TokenSpan tokens;
};

/// The new tokens of several texts, on the device. The constructor uploads them and advances the texts.
struct DecodingPass {
  /// The number of texts that a pass is padded to with the CUDA kernels. Padding lets a few graphs serve all
  /// passes, and avoids GEMMs so small that cuBLAS would sum them in another order.
  static int64_t padded_texts(int64_t texts);

  DecodingPass(std::span<const Continuation> texts, const ModelSpec& spec, ops::Kernels kernels,
               const at::TensorOptions& options, DecodingCache& its_cache);

  DecodingCache& cache;
  at::Tensor tokens;
  at::Tensor positions;
  at::Tensor last_tokens;  ///< the index of each text's last token in `tokens`
  std::unique_ptr<const ops::CachedRecurrence> recurrence;  ///< null without recurrent layers
  std::unique_ptr<const ops::CachedAttention> attention;
  /// Whether the pass's work depends only on the number of texts, so that a graph can replay it.
  bool has_fixed_shape = false;
};

/// The memory that decoding takes.
struct DecodingBytes {
  /// The tokens of a prompt that run in one pass. This bounds the scores that plain attention holds at once.
  static constexpr int64_t piece_tokens(bool takes_cuda_kernels) { return takes_cuda_kernels ? 2048 : 256; }

  int64_t per_row = 0;   ///< one row of the KV cache
  int64_t per_text = 0;  ///< recurrent states, and logits
  // The next two are needed only while one sublayer runs.
  int64_t per_key = 0;  ///< for each token of the longest text
  int64_t scratch = 0;
};

}  // namespace prefopt
