#include "run/checkpoint/resume.h"

#include "base/console/progress.h"
#include "config/batch_size.h"
#include "model/weights/tensor_file.h"
#include "model/weights/weight_files.h"
#include "run/checkpoint/writer.h"

namespace prefopt {
namespace {

constexpr const char* kStartAgain = "set output.overwrite=true to start the run again";

/// Verifies this rank's share of a checkpoint's files. Returns what is damaged, or an empty string.
std::string find_damage(Checkpoint& checkpoint, int64_t step, const Group& group) {
  try {
    checkpoint.manifest = Manifest::read(checkpoint.path);
    if (checkpoint.manifest.state.step != step)
      return fmt::format("its manifest is that of step {}", checkpoint.manifest.state.step);
    for (int turn = 0; const auto& entry : checkpoint.manifest.files) {
      if (turn++ % group.size() == group.rank()) checkpoint.manifest.verify(checkpoint.path, entry.first);
    }
    return "";
  } catch (const NewerFormatError&) {
    throw;
  } catch (const InputError& error) {
    return error.what();
  }
}

void restore_buffer(const Shards& shards, const Parameters& parameters, const StateBuffer& buffer) {
  const StateKind& kind = buffer.kind;
  const Partition partition = parameters.partition().by_blocks(kind.block_size);
  for (const Parameter& whole : parameters.layout().parameters()) {
    const Parameter parameter = whole.by_blocks(kind.block_size);
    if (parameter.size() == 0) continue;
    const TensorInfo* stored = shards.find(parameter.name + kind.name);
    if (stored == nullptr || stored->shape != parameter.shape || stored->dtype != kind.type.in_header)
      throw InputError("it does not hold {}{} as this model needs it; {}", parameter.name, kind.name,
                       kStartAgain);
    for (const Slice& slice : partition.owned(parameter.offset, parameter.offset + parameter.size()))
      read_from_shards(shards, stored->name, kind.type, slice.begin - parameter.offset,
                       partition.view(buffer.values, slice));
  }
}

}  // namespace

std::optional<Checkpoint> find_checkpoint(const CheckpointDirectory& directory, Group& group) {
  const Waiting waiting("checking the checkpoint");
  const std::vector<int64_t> steps =
      group.broadcast(group.leads() ? directory.steps() : std::vector<int64_t>());
  for (const int64_t step : steps) {
    Checkpoint checkpoint{directory.path(step), {}};
    std::string damage;
    for (const std::string& found : group.all_gather(find_damage(checkpoint, step, group))) {
      if (damage.empty()) damage = found;
    }
    if (damage.empty()) return checkpoint;
    if (step == steps.back()) {
      throw InputError(
          "the checkpoint of step {} is damaged ({}), and there is none before it; restore it from a copy, "
          "or {}",
          step, damage, kStartAgain);
    }
    warn(fmt::format("the checkpoint of step {} is damaged ({}); falling back to the one before", step,
                     damage));
  }
  return std::nullopt;
}

Config with_choices_of(const Checkpoint& checkpoint, Config config, int ranks, bool on_gpu) {
  const RunChoices& choices = checkpoint.manifest.choices;
  TrainingConfig& training = config.training;
  const int64_t size = choices.effective_batch_size;
  if (const int64_t asked = effective_batch_size(training, ranks); asked != size) {
    if (training.effective_batch_size) {
      throw InputError(
          "{} is of a run with other settings: training.effective_batch_size (was {}, now {}); remove "
          "that, or {}",
          checkpoint.path.string(), size, asked, kStartAgain);
    }
    warn(fmt::format(
        "the effective batch size stays at the checkpoint's {}, where these settings would give {}", size,
        asked));
    training.effective_batch_size = size;
    training.gradient_accumulation_steps.reset();
  }
  if (!training.precision) training.precision = choices.precision;
  if (!checkpoint.manifest.model_commit.empty()) config.model.revision = checkpoint.manifest.model_commit;
  if (!choices.has_topology(ranks, on_gpu)) return config;

  if (!config.distributed.shard) config.distributed.shard = choices.shard;
  // More threads than cores would be very slow.
  if (!training.threads && choices.threads <= usable_cores()) training.threads = choices.threads;
  return config;
}

void restore_training(const Checkpoint& checkpoint, const Parameters& parameters, Optimizer& optimizer) {
  const Waiting waiting("reading the checkpoint");
  at_place(checkpoint.path.string(), [&] {
    restore_buffer(Shards(checkpoint.path), parameters, {kMasterWeights, parameters.values()});
    if (optimizer.moments().empty()) return;
    const Shards moments(checkpoint.path / kMomentsFolder);
    for (const StateBuffer& buffer : optimizer.moments()) restore_buffer(moments, parameters, buffer);
  });
  optimizer.set_updates(checkpoint.manifest.state.step - checkpoint.manifest.state.skipped_steps);
  if (!parameters.copy().defined()) return;
  const Partition& partition = parameters.partition();
  for (const Slice& slice : partition.owned(0, partition.size())) {
    // From the host, a copy to another type goes through a temporary, which must stay small.
    const auto from = partition.view(parameters.values(), slice).split(kPieceElements);
    for (size_t index = 0;
         const at::Tensor& piece : partition.view(parameters.copy(), slice).split(kPieceElements))
      piece.copy_(from[index++]);
  }
}

}  // namespace prefopt
