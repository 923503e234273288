#pragma once

#include "base/json/versioned_json.h"
#include "formats/shards.h"
#include "train/run_state.h"

namespace prefopt {

inline constexpr int kCheckpointFormat = 2;
inline constexpr const char* kManifest = "manifest.json";

/// The list of a checkpoint's contents. It is written last, and a checkpoint without one does not count.
struct Manifest {
  struct StoredFile {
    int64_t bytes;
    std::string checksum;  ///< the Digest of the file's bytes
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(StoredFile, bytes, checksum)
  };

  /// Reads a checkpoint's manifest. Throws an InputError if it is missing or damaged.
  static Manifest read(const fs::path& folder);
  /// The text of `manifest.json`, with the format's version and a checksum of its own.
  [[nodiscard]] std::string text() const;
  /// Reads one of `files`, and throws an InputError if it is not as it was written.
  void verify(const fs::path& folder, const std::string& name) const;

  /// The format's version. Format 1 has no warnings, and its `inputs` hash only the start of each tensor.
  int format = kCheckpointFormat;
  RunState state;
  std::vector<std::string> warnings;  ///< the run's warnings so far
  RunChoices choices;
  Json inputs;  ///< digests of what the run read, each under its description
  std::string model_commit;
  std::string saved_type;  ///< the type that `output.dtype` states, or else "fp32"
  Shapes shapes;           ///< the trained weights' unsharded shapes; none before the first step
  std::string references;  ///< the file of the reference's scores; a private run has none
  std::map<std::string, StoredFile> files;
};

struct Checkpoint {
  fs::path path;
  Manifest manifest;
};

/// Whether a folder has a prefopt manifest, even a damaged one.
bool has_manifest(const fs::path& folder);

}  // namespace prefopt
