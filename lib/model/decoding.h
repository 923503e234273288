#pragma once

#include <map>

#include "data/text/token.h"
#include "model/device/gpu.h"
#include "model/ops/attention/kv_cache.h"
#include "model/ops/recurrent/state_cache.h"

// What decoding keeps between its passes, and what one pass consists of.
namespace prefopt {

class Sublayer;
struct ModelSpec;

/// The CUDA graphs of the passes in which every text has one new token, by the number of texts.
class DecodingGraphs {
 public:
  /// Returns what `pass` returns. The first call with a number of texts runs it, so that the libraries set
  /// themselves up. The second captures it, and from then on it is replayed.
  at::Tensor run(int64_t texts, const std::function<at::Tensor()>& pass);

 private:
  struct Graph {
    std::function<void()> replay;
    at::Tensor logits;
  };

  gpu::Recorder recorder_;
  std::map<int64_t, Graph> graphs_;
};

/// What the layers keep of all texts that are being decoded. It belongs to one decoder.
struct DecodingCache {
  /// What one layer keeps. The first pass allocates it.
  struct Tensors {
    at::Tensor keys_and_values;  ///< a row for each token
    at::Tensor recent_inputs;    ///< a convolution's, with a row for each text
    at::Tensor states;           ///< the delta rule's, with a row for each text
  };

  // Behind the texts' rows lie those that the padding writes, and the state of a text that has not begun.
  [[nodiscard]] int64_t spare_row() const { return rows; }
  [[nodiscard]] int64_t spare_state() const { return states; }
  [[nodiscard]] int64_t zero_state() const { return states + 1; }

  int64_t rows;    ///< the tokens that it has room for
  int64_t states;  ///< the texts that it has room for
  std::map<const Sublayer*, Tensors> layers{};
  at::Tensor lists{};  ///< the bytes of the latest pass's indices
  DecodingGraphs graphs{};
};

/// A text that is being decoded. A copy shares the tokens so far. It continues apart if it gets further
/// places and an `own_state` of its own, and runs before the original does.
struct DecodedText {
  std::vector<int64_t> places;  ///< the cache's row for each of its tokens, also for those to come
  int64_t own_state = 0;        ///< the cache's row that its next pass leaves its states in
  int64_t length = 0;
  int64_t last_state = 0;  ///< the row that its latest pass left them in
};

/// The next tokens of a text, which must have places for them.
struct Continuation {
  DecodedText* text;
  TokenSpan tokens;
};

/// The new tokens of several texts, on the device. It is made by one upload, and advances the texts.
struct DecodingPass {
  /// With the CUDA kernels, texts of one token are added to reach this many. So few graphs serve all passes,
  /// and no GEMM is so small that cuBLAS would sum it in another order.
  static int64_t padded_texts(int64_t texts);

  DecodingPass(std::span<const Continuation> texts, const ModelSpec& spec, ops::Kernels kernels,
               const at::TensorOptions& options, DecodingCache& its_cache);

  DecodingCache& cache;
  at::Tensor tokens;
  at::Tensor positions;
  at::Tensor last_tokens;  ///< the place of each text's last token among the pass's
  std::unique_ptr<const ops::CachedRecurrence> recurrence;  ///< in a model with recurrent layers
  std::unique_ptr<const ops::CachedAttention> attention;
  /// Whether its work depends on the number of texts alone, so that a graph can be replayed in its place.
  bool has_fixed_shape = false;
};

/// The memory of decoding.
struct DecodingBytes {
  /// A prompt runs in pieces of this many tokens. For the plain attention that bounds the scores that exist
  /// at once.
  static constexpr int64_t piece_tokens(bool takes_cuda_kernels) { return takes_cuda_kernels ? 2048 : 256; }

  int64_t per_row = 0;   ///< of the cache
  int64_t per_text = 0;  ///< recurrent states, and logits
  // These live only while one sublayer is at work.
  int64_t per_key = 0;  ///< for each token of the longest text
  int64_t scratch = 0;
};

}  // namespace prefopt
