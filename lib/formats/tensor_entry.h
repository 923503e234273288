#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace prefopt {

/// The position and layout of a tensor in a file.
struct TensorEntry {
  std::string dtype;  ///< as safetensors spells it
  std::vector<int64_t> shape;
  int64_t begin;  ///< in bytes
  int64_t end;
  std::vector<int64_t> strides{};  ///< in elements; empty if it is row-major
};

using TensorEntries = std::map<std::string, TensorEntry>;

/// The size of one element of a safetensors dtype. Throws an InputError for an unknown type.
int64_t element_bytes(const std::string& dtype);

}  // namespace prefopt
