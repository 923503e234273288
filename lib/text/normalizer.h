#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace prefopt {

/// The `normalizer` of a `tokenizer.json`: text to text.
class Normalizer {
 public:
  explicit Normalizer(const LargeJson& spec);
  std::string operator()(std::string_view text) const;

 private:
  std::vector<std::function<std::string(const std::string&)>> steps_;
};

}  // namespace prefopt
