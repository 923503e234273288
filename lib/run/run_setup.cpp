// The stage of a run that checks its inputs and decides its settings.

#include "base/console/progress.h"
#include "model/ops/cpu/gemm.h"
#include "model/ops/cpu/runtime.h"
#include "run/checkpoint/resume.h"
#include "run/checkpoint/same_inputs.h"
#include "run/hooks/best_hook.h"
#include "run/online/rounds.h"
#include "run/run.h"
#include "train/dist/agreement.h"
#include "train/privacy/poisson_sampler.h"
#include "train/selftest/selftest.h"

namespace prefopt {

Run::Run(const Config& stated, RunFolder& folder, Group& group, Tracker* tracker, const Trial* trial)
    : folder_(folder),
      group_(group),
      tracker_(tracker),
      trial_(trial),
      resumed_(folder.may_resume() ? find_checkpoint(folder.checkpoints(), group) : std::nullopt),
      config_(resumed_
                  ? with_choices_of(*resumed_, stated, group.size(), ops::Backend::wants_gpu(stated.training))
                  : stated),
      backend_(ops::Backend::choose(config_.training, group.world().local_rank)),
      step_size_(derive_batch_size(config_.training, backend_.on_gpu(), group.size()).effective),
      neighbours_(start_threads()),
      loaded_(load_checked_inputs()),
      digests_(agree_on_inputs()),
      state_(resume_state()),
      objective_(config_.objective, config_.online.max_tokens),
      settings_(decide_settings()),
      privacy_(start_privacy()),
      metrics_(folder.path(), Disclosure(config_.privacy)),
      source_(make_source()),
      reference_(inputs().data, source_->known_steps(), source_->last_step(), state_),
      has_saved_scores_(restore_scores()),
      checkpointer_(config_, folder, group, state_, reference_, make_manifest(), inputs().data.summary()) {}

Neighbours Run::start_threads() {
  Neighbours neighbours = count_neighbours(group_);
  // Workers with a GPU each still share the host's memory. On a CPU, each has a limit of its own already.
  if (trial_ != nullptr && backend_.on_gpu()) neighbours.on_machine *= trial_->workers;
  ops::cpu::configure(ops::thread_count(config_.training, neighbours.on_cores));
  if (backend_.kernels == ops::Kernels::cpu) ops::cpu::load_onednn();
  return neighbours;
}

std::unique_ptr<LoadedInputs> Run::load_checked_inputs() {
  if (!resumed_ || resumed_->manifest.state.step == 0) return load_inputs(config_, Intent::start, group_);
  try {
    return load_inputs(config_, Intent::resume, group_);
  } catch (const InputError& error) {
    throw InputError("{}\nThe checkpoint is as it was, and resumes once this is mended. {}", error.what(),
                     advise_on_training_on(*resumed_));
  }
}

Json Run::agree_on_inputs() {
  config_.data.max_length = inputs().data.decided_length(config_.data);
  Json digests = describe_inputs(inputs());
  require_agreement(group_, digests);
  if (inputs().data.hides_data) require_same_private_rows(group_, inputs().data);
  if (resumed_) require_same_inputs(*resumed_, digests, inputs(), files());
  return digests;
}

RunState Run::resume_state() {
  if (!resumed_) return {};
  std::ranges::for_each(resumed_->manifest.warnings, WarningLog::add);
  folder_.resume_from(resumed_->manifest.state.step);
  RunState state = resumed_->manifest.state;
  // Rounds in which all answers tied are judged again, since the judge may have been fixed.
  const auto is_tied = [](const RoundResult& round) { return round.untied_share == 0; };
  if (state.step == 0 && std::ranges::all_of(state.rounds, is_tied)) state.rounds.clear();
  return state;
}

bool Run::restore_scores() {
  if (!resumed_ || resumed_->manifest.references.empty()) return false;
  const bool has_held_out = has_same_held_out_rows(*resumed_, digests_);
  reference_.restore(resumed_->path / resumed_->manifest.references, has_held_out);
  return has_held_out;
}

RunSettings Run::decide_settings() {
  require_metric(config_, inputs().data, objective_);
  RunSettings settings(config_, inputs(), backend_, objective_, group_, neighbours_,
                       resumed_ ? &resumed_->manifest.choices : nullptr,
                       trial_ != nullptr && trial_->shared.base ? trial_->shared.base->working_bytes() : 0);
  Config decided = config_;
  decided.training.offload = settings.sharding.offload();
  if (backend_.on_gpu()) check_kernels(backend_, decided, inputs().model.spec);
  return settings;
}

std::optional<PrivateRun> Run::start_privacy() {
  if (!config_.privacy.is_enabled()) return std::nullopt;
  return std::make_optional<PrivateRun>(PrivacySettings(config_, inputs().data.units, step_size_),
                                        folder_.ledger_path(), state_.step, inputs().lineage, group_);
}

std::unique_ptr<StepSource> Run::make_source() {
  Dataset& data = inputs().data;
  objective_.check_step_size(step_size_);
  objective_.add_held_out_texts(data);
  if (samples_each_step(config_.objective)) {
    auto steps = std::make_unique<RolloutSteps>(
        config_, inputs(), EpisodeSampler(config_, inputs(), settings_.memory.decoding_bytes(), group_),
        step_size_, folder_.path(), resumed_ ? &*resumed_ : nullptr);
    rollouts_ = steps.get();
    return steps;
  }
  if (config_.is_online()) {
    return std::make_unique<Rounds>(
        config_, inputs(), RoundSampler(config_, inputs(), folder_.path(), settings_.memory.decoding_bytes()),
        step_size_, metrics_, state_, group_);
  }
  const Schedule schedule(config_.training, count_steps(config_, data, step_size_),
                          learning_rate_of(config_));
  if (privacy_) {
    return std::make_unique<SampledSteps>(
        std::make_unique<PoissonSampler>(data.train, privacy_->settings, group_), schedule,
        privacy_->last_step);
  }
  auto epochs = std::make_unique<EpochSampler>(data.train, step_size_, config_.data, config_.training.seed);
  objective_.add_training_texts(data, *epochs);
  return std::make_unique<SampledSteps>(std::move(epochs), schedule, schedule.steps);
}

Manifest Run::make_manifest() const {
  Manifest manifest;
  manifest.inputs = digests_;
  manifest.model_commit = inputs().model.source.commit();
  manifest.choices = settings_.choices();
  return manifest;
}

}  // namespace prefopt
