#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <variant>

#include "base/os/files.h"

namespace prefopt::gguf {

using Value = std::variant<bool, uint32_t, float, std::string, std::vector<int32_t>, std::vector<float>,
                           std::vector<std::string>>;
using Metadata = std::map<std::string, Value>;

struct Tensor {
  std::string name;
  std::vector<int64_t> shape;          ///< outermost first, as in LibTorch
  std::function<at::Tensor()> values;  ///< in float32
  bool stays_f32 = false;              ///< whether llama.cpp reads it only in float32
};

/// Writes a GGUF file, and holds one tensor at a time. `type` is `f32`, `f16`, `bf16` or `q8_0`. The file is
/// whole or absent.
void write(const fs::path& path, const Metadata& metadata, const std::vector<Tensor>& tensors,
           const std::string& type);

}  // namespace prefopt::gguf
