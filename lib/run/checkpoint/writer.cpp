#include "run/checkpoint/writer.h"

#include <array>

#include "model/weights/tensor_file.h"
#include "train/dist/reducer.h"

namespace prefopt {
namespace {

/// The error for weights that are not finite, which needs other advice than a full disk.
struct NotFinite : RunError {
  using RunError::RunError;
};

std::vector<int64_t> first_rows_of(const Parameter& parameter, int ranks) {
  std::vector<int64_t> rows;
  for (int rank = 0; rank <= ranks; ++rank) rows.push_back(parameter.shape[0] * rank / ranks);
  return rows;
}

}  // namespace

CheckpointWriter::CheckpointWriter(const CheckpointDirectory& directory, Group& group, Manifest manifest)
    : directory_(directory),
      group_(group),
      manifest_(std::move(manifest)),
      folder_(directory.partial_path(manifest_.state.step)) {}

void CheckpointWriter::attempt(const std::function<void()>& work) {
  if (!own_.problem.empty()) return;
  try {
    work();
  } catch (const NotFinite& error) {
    own_.problem = fmt::format("{}; lower training.learning_rate", error.what());
  } catch (const std::runtime_error& error) {
    own_.problem = fmt::format("{}; make room, and the same command resumes", error.what());
  }
}

void CheckpointWriter::open(const std::string& name) {
  attempt([&] {
    fs::create_directories((folder_ / name).parent_path());
    file_.emplace(folder_ / name, File::Mode::write);
    digest_ = {};
  });
}

void CheckpointWriter::write(std::string_view bytes) {
  attempt([&] {
    if (file_) file_->write(bytes);
    digest_.add_bytes(bytes);
  });
}

void CheckpointWriter::close(const std::string& name) {
  attempt([&] {
    if (!file_) return;
    file_->sync();
    File(file_->path().parent_path(), File::Mode::read).sync();
    own_.files[name] = {file_->size(), digest_.hex()};
  });
  file_.reset();
}

void CheckpointWriter::add_file(const std::string& name, std::string_view content) {
  open(name);
  write(content);
  close(name);
}

void CheckpointWriter::add_shard(const std::string& name, const Parameters& parameters,
                                 std::span<const StateBuffer> buffers, bool must_be_finite) {
  const int rank = group_.rank();
  std::vector<std::pair<Parameter, const StateBuffer*>> tensors;
  std::vector<TensorInfo> pieces;
  std::vector<int64_t> starts;
  for (const Parameter& whole : parameters.layout().parameters()) {
    for (const StateBuffer& buffer : buffers) {
      const Parameter parameter = whole.by_blocks(buffer.kind.block_size);
      if (parameter.size() == 0) continue;
      const std::vector<int64_t> rows = first_rows_of(parameter, group_.size());
      pieces.push_back({parameter.name + buffer.kind.name, buffer.kind.type.in_header, parameter.shape});
      pieces.back().shape[0] = rows[rank + 1] - rows[rank];
      starts.push_back(rows[rank]);
      tensors.emplace_back(parameter, &buffer);
    }
  }
  open(name);
  write(shard_header(pieces, starts));
  for (const auto& [parameter, buffer] : tensors) {
    const at::Tensor rows = take_rows(group_, parameters.partition().by_blocks(buffer->kind.block_size),
                                      buffer->values, parameter, first_rows_of(parameter, group_.size()));
    // A checkpoint of weights that are not finite would only push out a good one.
    attempt([&] {
      if (must_be_finite && rows.numel() > 0 && !all_finite(rows))
        throw NotFinite("{} is not finite", parameter.name);
    });
    for (const at::Tensor& piece : rows.split(kPieceElements)) write(bytes_of(piece.cpu()));
  }
  close(name);
}

void CheckpointWriter::add_weights(const Parameters& parameters) {
  for (const Parameter& parameter : parameters.layout().parameters())
    manifest_.shapes[parameter.name] = parameter.shape;
  add_shard(shard_name(group_.rank()), parameters,
            std::array{StateBuffer{kMasterWeights, parameters.values()}}, true);
}

void CheckpointWriter::add_carried(const SourceTensors& inherited) {
  constexpr const char* kName = "carried.safetensors";
  if (inherited.carried.empty()) return;
  open(kName);
  write(safetensors_header(inherited.carried));
  for (const TensorInfo& tensor : inherited.carried)
    attempt([&] { inherited.copy(tensor, [&](std::string_view bytes) { write(bytes); }); });
  close(kName);
}

void CheckpointWriter::add_moments(const Parameters& parameters, std::span<const StateBuffer> moments) {
  if (!moments.empty())
    add_shard(fs::path(kMomentsFolder) / shard_name(group_.rank()), parameters, moments, false);
}

void CheckpointWriter::write_manifest(const std::vector<Outcome>& outcomes) {
  for (const Outcome& outcome : outcomes) {
    for (const auto& [name, file] : outcome.files) {
      manifest_.files[name] = file;
      if (File(folder_ / name, File::Mode::read).size() != file.bytes)
        throw RunError("rank 0 does not see all of {}", (folder_ / name).string());
    }
  }
  // The checked answers quote held-out rows.
  write_file_atomically(folder_ / kManifest, manifest_.text(),
                        manifest_.state.answers.texts.empty() ? Readers::anyone : Readers::owner);
}

void CheckpointWriter::commit(int64_t keep) {
  const std::vector<Outcome> outcomes = group_.all_gather(own_);
  for (const Outcome& outcome : outcomes) {
    if (own_.problem.empty()) own_.problem = outcome.problem;
  }
  if (group_.leads()) {
    attempt([&] {
      write_manifest(outcomes);
      directory_.commit(manifest_.state.step, keep);
    });
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }
  const std::string problem = group_.broadcast(own_.problem);
  if (problem.empty()) return;
  throw RunError("the checkpoint of step {} was not saved, and any earlier ones are as they were: {}",
                 manifest_.state.step, problem);
}

}  // namespace prefopt
