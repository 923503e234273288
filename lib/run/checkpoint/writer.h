#pragma once

#include "base/crypto/hash.h"
#include "model/params/parameters.h"
#include "model/weights/stored_form.h"
#include "run/checkpoint/directory.h"
#include "saved/manifest.h"
#include "train/dist/group.h"
#include "train/optim/state.h"

namespace prefopt {

/// Writes one checkpoint from all ranks. A rank that fails to write still joins the collectives, so that
/// every rank learns of the failure in commit().
class CheckpointWriter {
 public:
  CheckpointWriter(const CheckpointDirectory& directory, Group& group, Manifest manifest);

  /// Writes the master weights, under their own names. Refuses any that are not finite.
  void add_weights(const Parameters& parameters);
  /// Writes the optimizer's moments, each under its parameter's name with an ending.
  void add_moments(const Parameters& parameters, std::span<const StateBuffer> moments);
  /// Writes the model's untrained tensors from this rank alone, so that a checkpoint is a whole model.
  void add_carried(const SourceTensors& inherited);
  /// Writes a file from this rank alone.
  void add_file(const std::string& name, std::string_view content);

  /// Publishes the checkpoint. If any rank failed, all throw a RunError, and the directory stays as it was.
  void commit(int64_t keep);

 private:
  /// The files that one rank has written, and its first error, if any.
  struct Outcome {
    std::map<std::string, Manifest::StoredFile> files;
    std::string problem;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Outcome, files, problem)
  };

  /// Writes one shard: this rank's rows of each parameter, from each buffer.
  void add_shard(const std::string& name, const Parameters& parameters, std::span<const StateBuffer> buffers,
                 bool must_be_finite);
  void open(const std::string& name);
  void write(std::string_view bytes);
  void close(const std::string& name);
  /// Runs `work` unless an earlier write has failed, and records any error that it throws.
  void attempt(const std::function<void()>& work);
  void write_manifest(const std::vector<Outcome>& outcomes);

  const CheckpointDirectory& directory_;
  Group& group_;
  Manifest manifest_;
  fs::path folder_;
  std::optional<File> file_;
  Digest digest_;
  Outcome own_;
};

inline constexpr const char* kMomentsFolder = "optimizer";

}  // namespace prefopt
