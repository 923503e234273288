#pragma once

#include "data/encode/source_encoder.h"

namespace prefopt {

struct EncodedSource {
  TokenFile file;
  EncodingReport report;
  bool from_cache = false;
};

/// Loads a source's examples from the cache, or tokenises and caches them. The key covers the files' bytes,
/// the tokenizer, the template, the settings and the code that tokenises.
///
/// Pipes, private rows and trials with `max_rows` are tokenised into memory, as is anything when the cache
/// cannot be written.
EncodedSource load_tokens(const SourceFiles& source, const EncodingSettings& settings, const Encoder& encoder,
                          int threads);

}  // namespace prefopt
