#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"

namespace prefopt {

inline constexpr int64_t kShardBytes = 5'000'000'000;

/// What a header says of a tensor that is yet to be written.
struct TensorHead {
  std::string name;
  std::string dtype;  ///< as safetensors spells it
  std::vector<int64_t> shape;

  [[nodiscard]] int64_t elements() const;
  [[nodiscard]] int64_t bytes() const;
};

/// All that comes before the tensors' bytes, which follow in this order with no gap.
std::string safetensors_header(std::span<const TensorHead> tensors,
                               const std::map<std::string, std::string>& metadata = {});

/// What a folder's weights are, which decides the names of their files.
enum class Weights : uint8_t { model, adapter };
/// "model.safetensors" or "adapter_model.safetensors".
std::string safetensors_name(Weights kind);
inline constexpr const char* kIndexEnding = ".index.json";

/// How tensors are spread over the files of a Hugging Face folder. PEFT reads an adapter from one file only.
struct FileSplit {
  Weights kind = Weights::model;
  int64_t most_bytes = kShardBytes;  ///< a larger tensor has a file to itself
  bool always_index = false;         ///< also for a model that fits one file
};

/// Writes and syncs the files, and their index. `append` is called for each tensor in order, and adds its
/// bytes to the file.
void write_weight_files(const fs::path& folder, std::span<const TensorHead> tensors, const FileSplit& split,
                        const std::function<void(File& file, size_t tensor)>& append);

}  // namespace prefopt
