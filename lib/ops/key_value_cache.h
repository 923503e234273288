#pragma once

#include "ops/attention.h"

namespace prefopt::ops {

/// One layer's keys and values of a text that is being decoded, in float32. It grows with the text.
class KeyValueCache {
 public:
  [[nodiscard]] int64_t length() const { return length_; }

  /// Takes in the text's next rows, after RoPE, and returns their attention as Attended::out has it. The
  /// scores of all these rows are held at once.
  at::Tensor attend(const at::Tensor& qkv, const Heads& heads);

 private:
  void append(const at::Tensor& keys_and_values);

  at::Tensor stored_;  ///< [key heads and then value heads, capacity, width]
  int64_t length_ = 0;
};

}  // namespace prefopt::ops
