#pragma once

#include "saved/gguf/architecture.h"

namespace prefopt::gguf {

/// A value of `--gguf`.
struct FileType {
  static const FileType& named(std::string_view name);
  /// Whether an importance matrix changes the rounding.
  [[nodiscard]] bool takes_importance() const {
    return matrices == Type::q4_k || matrices == Type::q5_k || matrices == Type::q6_k;
  }

  std::string_view name;
  Type matrices;    ///< the type of most matrices
  uint32_t number;  ///< llama.cpp's `llama_ftype`
};

/// All file types, from the smallest to the largest.
inline constexpr std::array<FileType, 7> kFileTypes{{{"q4_k_m", Type::q4_k, 15},
                                                     {"q5_k_m", Type::q5_k, 17},
                                                     {"q6_k", Type::q6_k, 18},
                                                     {"q8_0", Type::q8_0, 7},
                                                     {"bf16", Type::bf16, 32},
                                                     {"f16", Type::f16, 1},
                                                     {"f32", Type::f32, 0}}};

/// Gives each tensor the type that `llama-quantize` would. The tensors must be in the order of their layers.
/// Those marked as MXFP4 stay so.
void choose_types(std::vector<Tensor>& tensors, const FileType& file_type, const Description& model);

}  // namespace prefopt::gguf
