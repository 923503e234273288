#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"

namespace prefopt {

/// A floating type that weights are stored in, by each of its names.
struct StoredType {
  at::ScalarType scalar;
  const char* in_header;  ///< "BF16"
  const char* in_config;  ///< "bfloat16"
  const char* in_option;  ///< "bf16"

  /// By any of the three.
  static std::optional<StoredType> named(std::string_view name);
};

inline constexpr StoredType kFloat32{at::kFloat, "F32", "float32", "fp32"};

/// Reads a safetensors file. Opening it checks the whole header against the file's size.
class SafetensorsReader {
 public:
  struct Entry {
    std::string dtype;
    std::vector<int64_t> shape;
    int64_t begin;  ///< in the file
    int64_t end;
  };

  explicit SafetensorsReader(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  /// Throws an InputError for a tensor that is not fp32, bf16 or fp16.
  [[nodiscard]] StoredType type_of(const std::string& name) const;

  /// Converts into a contiguous tensor of the same size, a piece at a time. Refuses a value that is not
  /// finite.
  void read(const std::string& name, const at::Tensor& into) const;

 private:
  void read_header();

  File file_;
  std::map<std::string, Entry> entries_;
};

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// Converts a piece at a time, and syncs. Throws a RunError for a value that is not finite in `type`.
void write_safetensors(const fs::path& path, std::span<const NamedTensor> tensors, const StoredType& type);

}  // namespace prefopt
