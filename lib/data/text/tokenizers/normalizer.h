#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"

namespace prefopt {

/// The `normalizer` of a `tokenizer.json`, which rewrites text before it is split.
class Normalizer {
 public:
  /// One normalising step. It throws an InputError rather than build more than `most_bytes`.
  using Rewrite = std::function<std::string(const std::string& text, size_t most_bytes)>;

  explicit Normalizer(const LargeJson& spec);
  /// Normalises `text`. Refuses to make it more than 32 times as long.
  std::string operator()(std::string_view text) const;

 private:
  std::vector<Rewrite> steps_;
};

}  // namespace prefopt
