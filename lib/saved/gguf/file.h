// Writing and reading GGUF files, through ggml.

#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <variant>

#include "base/os/files.h"

namespace prefopt::gguf {

using Value = std::variant<bool, uint32_t, float, std::string, std::vector<bool>, std::vector<int32_t>,
                           std::vector<float>, std::vector<std::string>>;
using Metadata = std::map<std::string, Value>;

/// The types of tensor that prefopt writes, with ggml's numbers.
enum class Type : uint8_t {
  f32 = 0,
  f16 = 1,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  bf16 = 30,
  mxfp4 = 39
};

struct Tensor {
  std::string name;
  std::vector<int64_t> shape;          ///< outermost first, as in LibTorch
  std::function<at::Tensor()> values;  ///< in float32
  Type type = Type::f32;
  /// The weight of each column's rounding error, as float32 [matrices, columns]. May be undefined.
  at::Tensor importance{};
};

/// Writes and syncs a GGUF file with a checksum. It holds one tensor at a time, and quantises on all threads.
void write(const fs::path& path, const Metadata& metadata, const std::vector<Tensor>& tensors);

/// A GGUF file that prefopt wrote.
class Reader {
 public:
  /// Refuses a file that another program wrote, or that has changed since.
  explicit Reader(const fs::path& path);

  /// The list of texts under a key. Empty if there is none.
  [[nodiscard]] std::vector<std::string> texts(const std::string& key) const;
  [[nodiscard]] std::vector<int32_t> numbers(const std::string& key) const;
  /// Decodes a tensor to float32.
  [[nodiscard]] at::Tensor read(const std::string& name, at::IntArrayRef shape) const;
  /// Reads a tensor in MXFP4 as it is stored. The last dimension becomes two: the blocks, and their 17 bytes.
  [[nodiscard]] at::Tensor read_mxfp4(const std::string& name, at::IntArrayRef shape) const;
  [[nodiscard]] const fs::path& path() const { return file_.path(); }

 private:
  struct Header;

  File file_;
  std::shared_ptr<const Header> header_;
};

}  // namespace prefopt::gguf
