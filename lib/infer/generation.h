#pragma once

#include "infer/token_picker.h"
#include "model/decoder.h"
#include "text/tokenizer.h"

namespace prefopt {

struct Generation {
  Tokens tokens;     ///< the new ones, with a final stop token
  std::string text;  ///< without that
  bool has_stopped = false;
};

/// Continues prompts, one at a time, with a key-value cache.
struct Generator {
  const Decoder& decoder;
  const Tokenizer& tokenizer;
  Tokens stop_tokens;
  int64_t max_tokens;
  Sampling sampling{};

  /// Of a prompt that is not empty. `on_text` gets the text as it comes, in whole characters.
  Generation operator()(TokenSpan prompt, uint64_t text_number = 0,
                        const std::function<void(std::string_view)>& on_text = {}) const;
};

}  // namespace prefopt
