#pragma once

#include <span>

#include "model/device/transfer.h"
#include "model/ops/attention/attention.h"

namespace prefopt::ops {

/// One text's new tokens in a decoding pass. A pass lays the pieces of several texts end to end.
struct CachedPiece {
  int64_t begin;  ///< the index of the first new token among the pass's tokens
  int64_t count;
  /// The KV cache's row for each token of the text, up to the last new one. Texts may share their first rows.
  std::span<const int64_t> places;
};

/// Attention of a pass's tokens to their own texts in a KV cache. It is made once and serves every layer.
///
/// The fused kernels read the cache in place. The CPU's takes each token alone, so no bit depends on how a
/// text is cut into pieces. On a GPU, all longer pieces share one call of flash attention if it supports the
/// heads. Otherwise they go through the fused kernel too.
class CachedAttention {
 public:
  /// The plain version gathers this many keys at a time, or one text's if that has more.
  static constexpr int64_t kMostGathered = 32'768;

  /// Plans a pass. `options` has the cache's device and type, and `lists` gets the lists that the device
  /// needs. If all pieces are single tokens, each list's offset depends only on the number of pieces.
  CachedAttention(Kernels kernels, std::span<const CachedPiece> pieces, const at::TensorOptions& options,
                  Upload& lists);

  /// Stores the new keys and values of `qkv` in one layer's `cache`, which is [rows, key heads and then value
  /// heads]. Returns the attention, laid out as Attended::out. `sinks` may be undefined.
  [[nodiscard]] at::Tensor attend(const at::Tensor& qkv, const Heads& heads, const at::Tensor& cache,
                                  const at::Tensor& sinks = {}) const;

 private:
  /// Pieces with equally many new tokens, whose keys are gathered and padded to one length.
  struct Gathered {
    at::Tensor tokens;     ///< [texts * new tokens]: indices among the pass's tokens
    at::Tensor places;     ///< [texts * keys]
    at::Tensor distances;  ///< [texts, new tokens, keys]: a query's position less a key's
  };
  /// The pieces as the CUDA kernel and flash attention take them. Pieces of several tokens come first.
  struct Listed {
    at::Tensor queries;  ///< a CachedQuery for each token
    at::Tensor places;
    // The pieces of several tokens.
    at::Tensor tokens;
    at::Tensor query_offsets;
    at::Tensor key_offsets;
    int64_t keys = 0;
    int64_t longest_queries = 0;
    int64_t longest_keys = 0;
  };

  void gather(std::span<const CachedPiece> pieces, at::Device device);
  void list(std::vector<CachedPiece> pieces, Upload& lists);
  void attend_in_place(const at::Tensor& qkv, const Heads& heads, const at::Tensor& cache,
                       const at::Tensor& sinks, const at::Tensor& out) const;
  void attend_listed(const at::Tensor& qkv, const Heads& heads, const at::Tensor& cache,
                     const at::Tensor& sinks, const at::Tensor& out) const;

  at::Tensor new_places_;
  std::vector<CachedPiece> in_place_;  ///< single tokens, for which the CPU's kernel reads the cache directly
  std::vector<Gathered> gathered_;
  Listed listed_;
};

}  // namespace prefopt::ops
