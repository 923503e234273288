#pragma once

#include "formats/shards.h"
#include "saved/manifest.h"

namespace prefopt {

/// A folder of sharded weights from prefopt or PyTorch. It is checked against the shapes and checksums of its
/// manifest, or else against the shapes that its `config.json` implies.
class ShardFolder {
 public:
  explicit ShardFolder(const fs::path& folder);

  [[nodiscard]] const Shards& shards() const { return shards_; }
  /// The checkpoint's manifest; absent for shards that are not a checkpoint's.
  [[nodiscard]] const std::optional<Manifest>& manifest() const { return manifest_; }

 private:
  std::optional<Manifest> manifest_;
  Shapes known_;
  Shards shards_;
};

/// Writes the shards' tensors whole into a new folder, as Hugging Face safetensors with an index, beside
/// copies of the config and tokenizer files. Returns a summary for the user.
std::string consolidate(const std::string& shards, const std::string& out,
                        int64_t most_file_bytes = kShardBytes);

}  // namespace prefopt
