#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "data/stream.h"

namespace prefopt::ops {

/// A row of `qkv` holds its query heads, then its key heads, then its value heads.
struct Heads {
  int64_t query;
  int64_t key_value;
  int64_t width;
};

struct Attended {
  at::Tensor out;       ///< [rows, query heads * width]
  at::Tensor log_sums;  ///< [rows, query heads]: of the scores, for the backward
};

/// Causal grouped-query attention over the sequences of one stream. It is made once and serves every layer.
class Attention {
 public:
  Attention(std::vector<Sequence> sequences, Heads heads) : sequences_(std::move(sequences)), heads_(heads) {}

  [[nodiscard]] Attended forward(const at::Tensor& qkv) const;
  /// The gradient of `qkv`.
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                    const Attended& attended) const;

 private:
  std::vector<Sequence> sequences_;
  Heads heads_;
};

}  // namespace prefopt::ops
