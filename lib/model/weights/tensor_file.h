#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/os/files.h"
#include "config/choices.h"
#include "formats/tensor_entry.h"
#include "model/weights/value_digest.h"

namespace prefopt {

/// A floating type that weights are stored in, by each of its names.
struct StoredType {
  at::ScalarType scalar;
  const char* in_header;  ///< the name in a safetensors header: "BF16"
  const char* in_config;  ///< the name in `config.json`: "bfloat16"
  const char* in_option;  ///< the name in prefopt's options: "bf16"

  /// Finds a type by any of its three names.
  static std::optional<StoredType> named(std::string_view name);
  /// The type that an option asks for. Empty for `auto`.
  static std::optional<StoredType> stated(std::optional<Dtype> choice) {
    return choice ? named(format_as(*choice)) : std::nullopt;
  }
};

inline constexpr StoredType kFloat32{at::kFloat, "F32", "float32", "fp32"};
/// The type of 8-bit moments. No weight is stored in it.
inline constexpr StoredType kUint8{at::kByte, "U8", "uint8", "uint8"};

/// Reads a safetensors file, or one that `torch.save` wrote if its name ends in ".bin". Opening it checks
/// every entry against the file's size.
class TensorFile {
 public:
  explicit TensorFile(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }
  [[nodiscard]] const TensorEntries& entries() const { return entries_; }
  /// The type that a tensor is stored in. Throws an InputError unless it is fp32, bf16 or fp16.
  [[nodiscard]] StoredType type_of(const std::string& name) const;

  /// Reads a tensor into a contiguous one of the same size and any type. Refuses a value that is not finite.
  /// The values also go to `digest`, if there is one, while they are in the processor's cache.
  void read(const std::string& name, const at::Tensor& into, ValueDigest* digest = nullptr) const;
  void add_to_digest(const std::string& name, ValueDigest& digest) const;
  /// Passes the bytes of a tensor of any type to `take`, a piece at a time.
  void copy(const std::string& name, const std::function<void(std::string_view)>& take) const;
  /// A tensor's first few values, flat and in float32.
  [[nodiscard]] at::Tensor sample(const std::string& name) const;
  /// Whether read() would leave `values` as they are.
  [[nodiscard]] bool holds(const std::string& name, const at::Tensor& values) const;

 private:
  /// Calls `take` with each flat piece of the first `count` stored values, and with the piece's offset.
  void for_pieces(const std::string& name, int64_t count,
                  const std::function<void(const at::Tensor& stored, int64_t first)>& take) const;

  File file_;
  TensorEntries entries_;
};

/// The size of the pieces in which tensors are read and written, so that no conversion copies a whole one.
inline constexpr int64_t kPieceElements = 1 << 20;

/// The bytes of a contiguous tensor on the CPU.
inline std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.data_ptr()), tensor.nbytes()};
}

/// Whether every value is finite. The tensor must not be empty.
bool all_finite(const at::Tensor& values);
/// Throws the InputError for a stored tensor with a value that is not finite.
[[noreturn]] void refuse_not_finite(const fs::path& path, const std::string& name);

/// Converts and writes a tensor's values. Throws a RunError for one that is not finite in `type`.
void append_tensor(File& file, const std::string& name, const at::Tensor& values, const StoredType& type);

}  // namespace prefopt
