#pragma once

#include "formats/shards.h"

namespace prefopt {

/// Small enough to stay in the processor's cache between its reads and its write.
inline constexpr int64_t kWindowBytes = 1 << 22;

/// Writes the tensors whole, as ordinary safetensors. Each window of the output is filled from all the pieces
/// that touch it and written once, in order, so memory does not grow with a tensor, and no run is a write.
void write_consolidated(const Shards& shards, const fs::path& folder, const FileSplit& split,
                        int64_t window_bytes = kWindowBytes);

}  // namespace prefopt
