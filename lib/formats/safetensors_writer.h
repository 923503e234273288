#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/os/files.h"

namespace prefopt {

inline constexpr int64_t kShardBytes = 5'000'000'000;

/// The name, type and shape of a tensor that is to be written.
struct TensorInfo {
  std::string name;
  std::string dtype;  ///< as safetensors spells it
  std::vector<int64_t> shape;

  [[nodiscard]] int64_t elements() const;
  [[nodiscard]] int64_t bytes() const;
};

/// The header of a file in which the tensors' bytes follow in the given order, with no gap.
std::string safetensors_header(std::span<const TensorInfo> tensors,
                               const std::map<std::string, std::string>& metadata = {});

/// Whether a folder holds a model or an adapter, which decides the names of its files.
enum class Weights : uint8_t { model, adapter };
/// The weights' file name: "model.safetensors" or "adapter_model.safetensors".
std::string safetensors_name(Weights kind);
inline constexpr const char* kIndexEnding = ".index.json";

/// The split of tensors over the files of a Hugging Face folder. PEFT reads an adapter from one file only.
struct FileSplit {
  Weights kind = Weights::model;
  int64_t most_bytes = kShardBytes;  ///< a larger tensor has a file to itself
  bool always_index = false;         ///< write an index even for a model that fits one file
};

/// Writes and syncs the files and their index. `append` writes each tensor's bytes, in order.
void write_weight_files(const fs::path& folder, std::span<const TensorInfo> tensors, const FileSplit& split,
                        const std::function<void(File& file, size_t tensor)>& append);

}  // namespace prefopt
