#pragma once

#include "base/hash.h"
#include "dist/group.h"
#include "params/parameters.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/shelf.h"

namespace prefopt {

/// Writes one checkpoint, with every rank. A rank that cannot write goes on with the collectives, so that all
/// learn of it in commit().
class CheckpointWriter {
 public:
  CheckpointWriter(const CheckpointShelf& shelf, Group& group, Manifest manifest);

  /// The master weights, under their own names. Refuses any that are not finite.
  void add_weights(const Parameters& parameters);
  /// Other buffers of the same layout, as "<parameter>.<name>".
  void add_moments(const Parameters& parameters,
                   const std::vector<std::pair<std::string, at::Tensor>>& moments);
  /// From this rank alone.
  void add_file(const std::string& name, std::string_view content);

  /// Throws a RunError on every rank if any failed, and then leaves the shelf as it was.
  void commit(int64_t keep);

 private:
  /// This rank's rows of each parameter, from each buffer.
  void add_shard(const std::string& name, const Parameters& parameters,
                 const std::vector<std::pair<std::string, at::Tensor>>& buffers, bool must_be_finite);
  void open(const std::string& name);
  void write(std::string_view bytes);
  void close(const std::string& name);
  /// Runs `work` unless something has failed, and notes what it throws.
  void attempt(const std::function<void()>& work);
  void write_manifest(const std::vector<Json>& reports);

  const CheckpointShelf& shelf_;
  Group& group_;
  Manifest manifest_;
  fs::path folder_;
  std::optional<File> file_;
  Digest digest_;
  Json written_ = Json::array();
  std::string problem_;
};

inline constexpr const char* kMomentsFolder = "optimizer";

}  // namespace prefopt
