#pragma once

#include "formats/shards.h"

namespace prefopt {

/// The size of an output window: small enough to stay in the CPU's cache between its reads and its write.
inline constexpr int64_t kWindowBytes = 1 << 22;

/// Writes the tensors whole, as ordinary safetensors. Each window of the output is filled from all the pieces
/// that touch it and written once, in order, so memory stays bounded and short runs cause no small writes.
void write_consolidated(const Shards& shards, const fs::path& folder, const FileSplit& split,
                        int64_t window_bytes = kWindowBytes);

}  // namespace prefopt
