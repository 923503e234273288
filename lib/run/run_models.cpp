// The stage of a run that loads the reference, the teacher and the policy, each in its turn.

#include "model/device/gpu.h"
#include "model/device/memory.h"
#include "report/pages/origin.h"
#include "run/checkpoint/resume.h"
#include "run/checkpoint/same_inputs.h"
#include "run/inputs/fixed_model.h"
#include "run/inputs/token_checks.h"
#include "run/plan/capacity.h"
#include "run/reference_identity.h"
#include "run/run.h"
#include "run/saved_evaluation.h"
#include "run/summary.h"
#include "train/dist/agreement.h"

namespace prefopt {

Summary Run::train(bool profiles) {
  std::optional<Profile> profile;
  if (profiles && group_.leads()) profile.emplace(backend_.on_gpu());
  try {
    const std::optional<AdapterFolder>& adapter = inputs().starting_adapter;
    const Json origin =
        group_.leads() ? read_origin(inputs().model.source, adapter ? &adapter->source : nullptr) : Json();
    score_with_other_model();
    if (objective_.has_teacher() && !teacher_needs_policy()) start_teacher(nullptr);
    Summary summary = train_policy(profile);
    checkpointer_.set_teacher(nullptr);
    teacher_archive_.reset();
    teacher_.reset();
    if (group_.leads()) folder_.checkpoints().remove_teacher();
    if (group_.leads() && backend_.type() != at::kFloat && !inputs().data.eval.empty())
      evaluate_saved_models(folder_, source_->epoch_at(state_.step), summary);
    group_.barrier_without_timeout();
    summary.inputs = digests_;
    summary.origin = origin;
    if (resumed_) summary.resumed_from_step = resumed_->manifest.state.step;
    if (privacy_ && privacy_->ledger) summary.privacy = privacy_->ledger->report();
    return finish_run(folder_, group_, inputs(), summary);
  } catch (const std::exception& error) {
    folder_.require_own();  // If the folder is gone, report that as the cause.
    checkpointer_.report();
    // LibTorch's message has the size of the allocation, which reveals how long the rows are.
    if (config_.privacy.hides_data() && is_out_of_memory(error)) throw std::bad_alloc();
    throw;
  }
}

std::function<void()> Run::pause() {
  return [this] { checkpointer_.poll(nullptr); };
}

bool Run::must_score_reference() const {
  return objective_.needs_reference() && (state_.step == 0 || !has_saved_scores_);
}

Json Run::check_weights(Json digests) {
  group_.barrier_without_timeout();  // for a rank with a slower disk
  require_agreement(group_, digests);
  if (resumed_) require_same_weights(*resumed_, digests);
  checkpointer_.add_inputs(digests);
  digests_.update(digests);
  return digests;
}

void Run::score_reference(const ModelFolder& folder, const LoadedModel& model, const Adapter* adapter,
                          const Json& digests, Reference::When when) {
  std::string identity;
  if (!privacy_ && state_.step == 0) {
    const Phase phase("reference");
    const Stopwatch stopwatch;
    identity = identify_reference(config_, settings_, folder, digests, adapter, group_);
    state_.reference_seconds += stopwatch.seconds();
  }
  Decoder decoder(model.spec, model.base, backend_,
                  {.logits_bytes = settings_.memory.memory_options.logits_bytes}, adapter);
  reference_.score_with({{std::move(decoder), settings_.collator, group_, pause()}, identity}, when);
}

void Run::score_with_other_model() {
  const std::optional<ModelFolder>& folder = inputs().reference;
  const std::optional<ModelRecipe> recipe = files().other_reference(inputs(), pause());
  if (!folder || !recipe || objective_.has_teacher()) return;
  if (!must_score_reference()) {
    check_weights(describe_reference_weights(inputs(), files()));
    return;
  }
  {
    const LoadedModel other = load_model(*recipe, frozen_placement());
    const Json digests = check_weights(describe_reference_weights(inputs(), files()));
    score_reference(*folder, other, nullptr, digests, Reference::When::now);
  }
  gpu::release_cache();
  checkpointer_.poll_before_long_work(nullptr);
}

Placement Run::frozen_placement() const {
  return {backend_, Parameters::Use::frozen, settings_.sharding, &group_};
}

Decoder Run::load_fixed(const LoadedModel* policy) const {
  return load_fixed_model(inputs(), files(), policy, frozen_placement(),
                          {.logits_bytes = settings_.memory.memory_options.logits_bytes});
}

bool Run::teacher_needs_policy() const { return config_.model.teaches_itself() && inputs().adapter; }

void Run::start_teacher(const LoadedModel* policy) {
  Teacher& teacher =
      teacher_.emplace(config_, inputs(), load_fixed(policy), settings_.collator.limits, group_);
  check_weights(
      (inputs().reference ? describe_reference_weights : describe_starting_weights)(inputs(), files()));
  if (rollouts_ != nullptr) {
    rollouts_->set_teacher(teacher);
    return;
  }
  // The states would show a private run's rows, and a sweep would keep a copy for each run that it has
  // paused.
  if (!privacy_ && trial_ == nullptr) {
    const DiskBytes disk(config_, inputs().model.spec, inputs().adapter);
    checkpointer_.set_teacher(&teacher_archive_.emplace(folder_.checkpoints().teacher_path(),
                                                        disk.result + disk.checkpoints, resumed_.has_value(),
                                                        teacher.states(), group_));
  }
  group_.defer_stops();
  Dataset& data = inputs().data;
  Stopwatch stopwatch;
  teacher.score_ahead(data,
                      teacher.batches_after(state_.step, source_->last_step(), source_->known_steps(), data),
                      teacher_archive_ ? &*teacher_archive_ : nullptr, [&] {
                        state_.reference_seconds += stopwatch.seconds();
                        checkpointer_.poll(nullptr);
                        stopwatch = {};
                      });
  if (policy == nullptr) teacher.release();
}

LoadedModel Run::load_policy(bool will_restore) {
  ModelRecipe recipe = files().starting_model(inputs(), pause());
  if (will_restore && !recipe.adapter) recipe.read_base = {};
  // Another reference would be loaded beside a base that stays, which the memory plan does not allow.
  const bool shares =
      trial_ != nullptr && recipe.adapter && !settings_.sharding.is_full && !inputs().reference;
  if (shares) {
    recipe.loaded_base = trial_->shared.base;
    loaded_->files.known_digest = trial_->shared.digest;
  } else if (trial_ != nullptr) {
    trial_->shared.base.reset();
  }
  LoadedModel policy = load_model(recipe, {backend_, Parameters::Use::trained, settings_.sharding, &group_});
  if (shares) {
    trial_->shared.base = policy.base;
    trial_->shared.digest = files().base_digest(inputs().model.spec);
  }
  if (privacy_) policy.trained().enable_per_sample_gradients(settings_.memory.per_sample_slots);
  return policy;
}

Summary Run::train_policy(const std::optional<Profile>& profile) {
  const bool is_reference = !inputs().reference && must_score_reference();
  const Stopwatch loading;
  const LoadedModel policy = load_policy(state_.step > 0 && !is_reference);
  const auto digest_seconds = [&] { return files().model ? files().model->digest_seconds() : 0; };
  const double load_seconds = loading.seconds() - digest_seconds();
  const Json digests = check_weights(describe_starting_weights(inputs(), files()));
  check_endings(config_.data, inputs(), state_.step > 0);
  check_untrained_tokens(inputs(), policy, state_.step > 0);
  if (is_reference) {
    // A new adapter changes nothing yet, so the reference leaves it out.
    score_reference(inputs().model, policy,
                    inputs().starting_adapter && policy.adapter ? &*policy.adapter : nullptr, digests,
                    state_.step == 0 ? Reference::When::at_start : Reference::When::now);
  }

  if (teacher_needs_policy()) start_teacher(&policy);
  if (rollouts_ != nullptr && !teacher_ && holds_reference(config_.objective))
    rollouts_->set_reference(load_fixed(&policy));
  std::optional<DpSgd> dp_sgd;
  if (privacy_) {
    dp_sgd.emplace(privacy_->settings, privacy_->ledger ? &*privacy_->ledger : nullptr, policy.trained(),
                   backend_.kernels, group_);
  }
  Trainer trainer(config_.training, objective_,
                  {.collator = settings_.collator,
                   .memory = settings_.memory.memory_options,
                   .longest_stream = settings_.memory.largest_stream().tokens,
                   .host_bytes = backend_.on_gpu() ? kUnlimitedBytes : settings_.memory.spare_bytes(),
                   .teacher = teacher_ ? &teacher_->states() : nullptr},
                  policy, *source_, group_, std::move(dp_sgd));
  if (resumed_ && state_.step > 0) {
    trainer.resume([&, &checkpoint = *resumed_](Optimizer& optimizer) {
      restore_training(checkpoint, policy.trained(), optimizer);
    });
  }
  Summary summary = train_with_hooks(trainer, policy);
  summary.load_seconds = load_seconds;
  summary.digest_seconds = digest_seconds();
  if (profile) summary.profile = profile->summary();
  return summary;
}

}  // namespace prefopt
