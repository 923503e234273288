#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/files.h"

namespace prefopt {

/// In lower-case hexadecimal.
std::string sha256_of_file(const fs::path& path);

/// A 64-bit digest that is the same on every machine and in every release.
uint64_t fingerprint(std::span<const std::byte> bytes);

}  // namespace prefopt
