#pragma once

#include "ops/attention.h"

namespace prefopt::ops {

/// One layer's KV cache for a text that is being decoded, in float32. It grows with the text.
class KvCache {
 public:
  /// Appends the text's next tokens, after RoPE, and returns their attention, laid out as Attended::out. The
  /// scores of all these tokens are held at once.
  at::Tensor attend(const at::Tensor& qkv, const Heads& heads);

 private:
  void append(const at::Tensor& keys_and_values);

  at::Tensor stored_;  ///< [key heads and then value heads, capacity, width]
  int64_t length_ = 0;
};

}  // namespace prefopt::ops
