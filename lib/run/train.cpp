#include "run/train.h"

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "data/dataset/objective_choice.h"
#include "model/device/gpu.h"
#include "model/device/memory.h"
#include "model/device/profile.h"
#include "model/ops/cpu/gemm.h"
#include "model/ops/cpu/runtime.h"
#include "report/pages/origin.h"
#include "report/run_files.h"
#include "report/track/tracker.h"
#include "run/announcement.h"
#include "run/checkpoint/resume.h"
#include "run/checkpoint/same_inputs.h"
#include "run/hooks/best_hook.h"
#include "run/hooks/callback_hook.h"
#include "run/hooks/checkpoint_hook.h"
#include "run/hooks/evaluation_hook.h"
#include "run/hooks/logging_hook.h"
#include "run/hooks/sampling_hook.h"
#include "run/hooks/saving_hook.h"
#include "run/hooks/trial_hook.h"
#include "run/inputs/start.h"
#include "run/inputs/token_checks.h"
#include "run/online/rollout_steps.h"
#include "run/online/rounds.h"
#include "run/plan/capacity.h"
#include "run/plan/private_length.h"
#include "run/private_run.h"
#include "run/reference_identity.h"
#include "run/saved_evaluation.h"
#include "run/summary.h"
#include "train/dist/agreement.h"
#include "train/privacy/poisson_sampler.h"
#include "train/selftest/selftest.h"

namespace prefopt {
namespace {

/// One attempt at a run. Its members are built in the order of their use. The constructor checks every input
/// and decides every setting, but loads no weights.
class Run {
 public:
  /// `tracker` and `trial` may be null.
  Run(const Config& stated, RunFolder& folder, Group& group, Tracker* tracker, const Trial* trial)
      : folder_(folder),
        group_(group),
        tracker_(tracker),
        trial_(trial),
        resumed_(folder.may_resume() ? find_checkpoint(folder.checkpoints(), group) : std::nullopt),
        config_(resumed_ ? with_choices_of(*resumed_, stated, group.size(),
                                           ops::Backend::wants_gpu(stated.training))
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

  /// Trains, fills the folder, and returns the summary.
  Summary train(bool profiles) {
    std::optional<Profile> profile;
    if (profiles && group_.leads()) profile.emplace(backend_.on_gpu());
    try {
      const std::optional<AdapterFolder>& adapter = inputs().starting_adapter;
      const Json origin =
          group_.leads() ? read_origin(inputs().model.source, adapter ? &adapter->source : nullptr) : Json();
      score_with_other_model();
      Summary summary = train_policy(profile);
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

 private:
  [[nodiscard]] Inputs& inputs() const { return loaded_->inputs; }
  [[nodiscard]] const InputWeights& files() const { return loaded_->files; }
  /// A callback for slow start-up work. It saves a checkpoint or stops the run when asked to.
  std::function<void()> pause() {
    return [this] { checkpointer_.poll(nullptr); };
  }

  Neighbours start_threads() {
    Neighbours neighbours = count_neighbours(group_);
    // Workers with a GPU each still share the host's memory. On a CPU, each has a limit of its own already.
    if (trial_ != nullptr && backend_.on_gpu()) neighbours.on_machine *= trial_->workers;
    ops::cpu::configure(ops::thread_count(config_.training, neighbours.on_cores));
    if (backend_.kernels == ops::Kernels::cpu) ops::cpu::load_onednn();
    return neighbours;
  }

  std::unique_ptr<LoadedInputs> load_checked_inputs() {
    if (!resumed_ || resumed_->manifest.state.step == 0) return load_inputs(config_, Intent::start, group_);
    try {
      return load_inputs(config_, Intent::resume, group_);
    } catch (const InputError& error) {
      throw InputError("{}\nThe checkpoint is as it was, and resumes once this is mended. {}", error.what(),
                       advise_on_training_on(*resumed_));
    }
  }

  Json agree_on_inputs() {
    config_.data.max_length = inputs().data.decided_length(config_.data);
    Json digests = describe_inputs(inputs());
    require_agreement(group_, digests);
    if (inputs().data.hides_data) require_same_private_rows(group_, inputs().data);
    if (resumed_) require_same_inputs(*resumed_, digests, inputs(), files());
    return digests;
  }

  RunState resume_state() {
    if (!resumed_) return {};
    std::ranges::for_each(resumed_->manifest.warnings, WarningLog::add);
    folder_.resume_from(resumed_->manifest.state.step);
    RunState state = resumed_->manifest.state;
    // Rounds in which all answers tied are judged again, since the judge may have been fixed.
    const auto is_tied = [](const RoundResult& round) { return round.untied_share == 0; };
    if (state.step == 0 && std::ranges::all_of(state.rounds, is_tied)) state.rounds.clear();
    return state;
  }

  /// Reads the reference's scores from the checkpoint. Returns false if the checkpoint has none, as in a
  /// private run, or if its held-out scores are of other rows.
  bool restore_scores() {
    if (!resumed_ || resumed_->manifest.references.empty()) return false;
    const bool has_held_out = has_same_held_out_rows(*resumed_, digests_);
    reference_.restore(resumed_->path / resumed_->manifest.references, has_held_out);
    return has_held_out;
  }

  RunSettings decide_settings() {
    require_metric(config_, inputs().data, objective_);
    RunSettings settings(config_, inputs(), backend_, objective_, group_, neighbours_,
                         resumed_ ? &resumed_->manifest.choices : nullptr,
                         trial_ != nullptr && trial_->shared.base ? trial_->shared.base->working_bytes() : 0);
    TrainingConfig decided = config_.training;
    decided.offload = settings.sharding.offload();
    if (backend_.on_gpu()) check_kernels(backend_, decided, inputs().model.spec);
    return settings;
  }

  std::optional<PrivateRun> start_privacy() {
    if (!config_.privacy.is_enabled()) return std::nullopt;
    return std::make_optional<PrivateRun>(PrivacySettings(config_, inputs().data.units, step_size_),
                                          folder_.ledger_path(), state_.step, inputs().lineage, group_);
  }

  std::unique_ptr<StepSource> make_source() {
    Dataset& data = inputs().data;
    objective_.check_step_size(step_size_);
    objective_.add_held_out_texts(data);
    if (is_policy_gradient(config_.objective)) {
      auto steps = std::make_unique<RolloutSteps>(
          config_, inputs(), EpisodeSampler(config_, inputs(), settings_.memory.decoding_bytes(), group_),
          step_size_, folder_.path(), resumed_ ? &*resumed_ : nullptr);
      rollouts_ = steps.get();
      return steps;
    }
    if (config_.is_online()) {
      return std::make_unique<Rounds>(
          config_, inputs(),
          RoundSampler(config_, inputs(), folder_.path(), settings_.memory.decoding_bytes()), step_size_,
          metrics_, state_, group_);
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

  [[nodiscard]] Manifest make_manifest() const {
    Manifest manifest;
    manifest.inputs = digests_;
    manifest.model_commit = inputs().model.source.commit();
    manifest.choices = settings_.choices();
    return manifest;
  }

  [[nodiscard]] bool must_score_reference() const {
    return objective_.needs_reference() && (state_.step == 0 || !has_saved_scores_);
  }

  /// Checks weight digests against the other ranks and the checkpoint, and records them.
  Json check_weights(Json digests) {
    group_.barrier_without_timeout();  // for a rank with a slower disk
    require_agreement(group_, digests);
    if (resumed_) require_same_weights(*resumed_, digests);
    checkpointer_.add_inputs(digests);
    digests_.update(digests);
    return digests;
  }

  /// Scores the reference with `model`, now or at the start of training. `adapter` may be null.
  void score_reference(const ModelFolder& folder, const LoadedModel& model, const Adapter* adapter,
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

  /// Scores `model.reference` and frees it before the policy is loaded, so two models are never held at once.
  void score_with_other_model() {
    const std::optional<ModelFolder>& folder = inputs().reference;
    const std::optional<ModelRecipe> recipe = files().other_reference(inputs(), pause());
    if (!folder || !recipe) return;
    if (!must_score_reference()) {
      check_weights(describe_reference_weights(inputs(), files()));
      return;
    }
    {
      const LoadedModel other =
          load_model(*recipe, {backend_, Parameters::Use::frozen, settings_.sharding, &group_});
      const Json digests = check_weights(describe_reference_weights(inputs(), files()));
      score_reference(*folder, other, nullptr, digests, Reference::When::now);
    }
    gpu::release_cache();
    checkpointer_.poll_before_long_work(nullptr);
  }

  LoadedModel load_policy(bool will_restore) {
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
    LoadedModel policy =
        load_model(recipe, {backend_, Parameters::Use::trained, settings_.sharding, &group_});
    if (shares) {
      trial_->shared.base = policy.base;
      trial_->shared.digest = files().base_digest(inputs().model.spec);
    }
    if (privacy_) policy.trained().enable_per_sample_gradients(settings_.memory.per_sample_slots);
    return policy;
  }

  Summary train_policy(const std::optional<Profile>& profile) {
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

    if (rollouts_ != nullptr)
      rollouts_->load_reference(files(), policy,
                                {backend_, Parameters::Use::frozen, settings_.sharding, &group_},
                                {.logits_bytes = settings_.memory.memory_options.logits_bytes});
    std::optional<DpSgd> dp_sgd;
    if (privacy_) {
      dp_sgd.emplace(privacy_->settings, privacy_->ledger ? &*privacy_->ledger : nullptr, policy.trained(),
                     backend_.kernels, group_);
    }
    Trainer trainer(config_.training, objective_,
                    {.collator = settings_.collator,
                     .memory = settings_.memory.memory_options,
                     .longest_stream = settings_.memory.largest_stream().tokens,
                     .host_bytes = backend_.on_gpu() ? kUnlimitedBytes : settings_.memory.spare_bytes()},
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

  Summary train_with_hooks(Trainer& trainer, const LoadedModel& policy) {
    SavingHook saving(config_, folder_, group_, inputs(), files(), policy);
    CheckpointHook checkpoints(config_.output.save_steps, checkpointer_,
                               {policy.trained(), trainer.optimizer(), saving.checkpoint_files(),
                                saving.widest_type(), saving.inherited(), source_.get()});
    // The folder is claimed this late so that a failure to capture the graphs leaves an earlier run intact.
    CallbackHook own(
        [&] {
          folder_.claim(saving.bytes_needed());
          group_.defer_stops();
          record_conversations();
          announce_start(trainer, saving, policy);
          if (rollouts_ != nullptr && group_.leads()) rollouts_->open_file(state_);
        },
        [&] {
          if (rollouts_ != nullptr) rollouts_->record(state_);
        },
        [&] {
          if (privacy_ && state_.has_stopped_early) privacy_->spend_remaining_steps();
        });

    const auto poll = [&] { checkpoints.on_pause(); };
    LoggingHook logging(metrics_, config_.output.log_steps, trainer, state_, policy);
    const auto evaluate = [&] {
      return rollouts_ != nullptr ? rollouts_->evaluate({trainer.decoder(), trainer.collator(), group_,
                                                         std::to_array<Hook*>({&checkpoints})},
                                                        state_)
                                  : score_held_out(trainer, reference_, inputs().data, poll);
    };
    EvaluationHook evaluation(metrics_, config_.output.eval_steps, *source_, state_,
                              inputs().data.held_out_rows() > 0 ? evaluate : std::function<Metrics()>());
    BestHook best(config_, folder_, trainer, state_, saving, checkpoints);
    SamplingHook sampling(config_.output, inputs(),
                          inputs().generator(trainer.decoder(), settings_.memory.decoding_bytes()), group_,
                          state_, poll, trial_ != nullptr ? &trial_->shared : nullptr);
    TrialHook rungs(trial_, *source_, state_, checkpoints, evaluate);
    CallbackHook tracking([&] {
      if (tracker_ != nullptr) tracker_->start();
    });
    // Saving comes before evaluation, so that a slow evaluation does not delay the saved model.
    trainer.train(state_, std::to_array<Hook*>({&own, &logging, &tracking, &checkpoints, &saving, &evaluation,
                                                &best, &sampling, &reference_, &rungs}));

    Summary summary = make_summary(inputs(), settings_, trainer, policy, state_, folder_.result_path());
    summary.startup_seconds = logging.startup_seconds();
    summary.peak_memory_bytes = std::ranges::max(group_.all_gather(backend_.peak_bytes()));
    summary.peak_flops = logging.peak_flops();
    summary.dtype = parse_choice<Dtype>(saving.saved_type().in_option);
    summary.best = best.describe();
    return summary;
  }

  /// Stores the keys of all conversations behind the model, so that a later evaluation can leave them out.
  void record_conversations() const {
    if (!group_.leads() || config_.privacy.is_enabled()) return;
    Conversations all = inputs().data.trained_conversations();
    all.add(inputs().earlier_conversations);
    write_file_atomically(folder_.path() / run_files::kConversations, all.bytes(), Readers::owner);
  }

  /// Logs the run's setup, and gives every warning that is known before the first step.
  void announce_start(const Trainer& trainer, const SavingHook& saving, const LoadedModel& policy) {
    announce(config_, inputs(), settings_, trainer);
    if (privacy_) privacy_->announce();
    if (resumed_) {
      notice(fmt::format(
          "resuming from {}{}", resumed_->path.string(),
          resumed_->manifest.choices.ranks == group_.size() ? "" : ", which another count of ranks wrote"));
    }
    folder_.warn_of_space(saving.bytes_needed(),
                          checkpoint_bytes(config_.training, policy.trained().layout().parameter_count()));
    if (config_.training.optimizer != OptimizerKind::sgd) saving.warn_of_rounding(source_->schedule());
  }

  RunFolder& folder_;
  Group& group_;
  Tracker* tracker_;
  const Trial* trial_;
  const std::optional<Checkpoint> resumed_;
  Config config_;
  const ops::Backend backend_;
  const int64_t step_size_;
  const Neighbours neighbours_;
  const std::unique_ptr<LoadedInputs> loaded_;
  Json digests_;

  RunState state_;
  const Objective objective_;
  const RunSettings settings_;
  std::optional<PrivateRun> privacy_;
  MetricsFile metrics_;
  RolloutSteps* rollouts_ = nullptr;  ///< `source_`, under GRPO and RLOO
  const std::unique_ptr<StepSource> source_;
  Reference reference_;
  const bool has_saved_scores_;
  Checkpointer checkpointer_;
};

/// Decides the `auto` settings that the run's config records, since they define its result.
void decide_open_settings(Config& config, Group& group) {
  if (!config.objective.algo)
    run_local_leader_first(group, config,
                           [&] { choose_objective(config, ops::thread_count(config.training)); });
  if (!config.privacy.is_enabled() || config.data.max_length != DataConfig::kAutoLength) return;
  const Hardware hardware = hardware_of(ops::Backend::choose(config.training, group.world().local_rank),
                                        group.size(), count_neighbours(group).on_machine);
  int64_t length = 0;
  run_local_leader_first(group, config, [&] { length = private_length(config, hardware); });
  config.data.max_length = std::ranges::min(group.all_gather(length));
}

}  // namespace

std::optional<Summary> train(Config stated, Group& group, bool profiles, const Trial* trial) {
  if (profiles && !Disclosure(stated.privacy).allows_times())
    throw InputError(
        "--profile cannot be used with privacy.dp_enabled, since times tell of the rows; profile on public "
        "rows with privacy.insecure_seed");
  const WarningLog warnings;
  require_same_config(group, stated);
  decide_open_settings(stated, group);
  RunFolder folder(stated, group);
  const auto tracker =
      stated.output.mlflow && group.leads() ? std::make_unique<Tracker>(stated, folder.path()) : nullptr;
  if (folder.is_finished()) {
    const auto loaded = load_inputs(stated, Intent::resume, group);
    require_same_result(folder.path(), stated, loaded->inputs, loaded->files);
    if (tracker) tracker->catch_up();
    return std::nullopt;
  }
  try {
    if (trial != nullptr) trial->shared.use_for(stated);
    Summary summary = Run(stated, folder, group, tracker.get(), trial).train(profiles);
    if (tracker) tracker->finish(RunStatus::finished);
    return summary;
  } catch (const std::exception& error) {
    if (tracker)
      tracker->finish(dynamic_cast<const Stopped*>(&error) != nullptr ? RunStatus::killed
                                                                      : RunStatus::failed);
    throw;
  }
}

}  // namespace prefopt
