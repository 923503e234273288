#pragma once

#include <optional>

#include "data/example.h"

namespace prefopt {

struct Cuts {
  bool prompt = false;
  bool answer = false;
};

/// Cuts the prompt's start, keeping a `bos` that it starts with, and then each answer's end. With no
/// `max_prompt_length`, the prompt is cut only on overflow, and not below half of `max_length`.
Cuts truncate(Encoded& example, int64_t max_length, std::optional<int64_t> max_prompt_length,
              std::optional<Token> bos);

}  // namespace prefopt
