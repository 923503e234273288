#include "run/train.h"

#include "base/progress.h"
#include "batch/mismatches.h"
#include "device/gpu.h"
#include "device/memory.h"
#include "device/profile.h"
#include "dist/agreement.h"
#include "dist/zero3.h"
#include "ops/cpu/gemm.h"
#include "ops/cpu/runtime.h"
#include "privacy/poisson_sampler.h"
#include "run/announcement.h"
#include "run/checkpoint/resume.h"
#include "run/checkpoint/same_inputs.h"
#include "run/hooks/checkpoint_hook.h"
#include "run/hooks/evaluation_hook.h"
#include "run/hooks/logging_hook.h"
#include "run/hooks/sampling_hook.h"
#include "run/hooks/saving_hook.h"
#include "run/private_run.h"
#include "run/reference_identity.h"
#include "run/start.h"
#include "run/summary.h"
#include "run/token_checks.h"
#include "selftest/selftest.h"

namespace prefopt {
namespace {

struct StartHook final : Hook {
  explicit StartHook(std::function<void()> its_work) : work(std::move(its_work)) {}
  void on_start() override { work(); }

  std::function<void()> work;
};

/// One attempt at a run. Its members are built in the order of their use: the constructor reads and checks
/// every input and decides every setting, and loads no weights.
class Run {
 public:
  Run(const Config& stated, RunFolder& folder, Group& group)
      : folder_(folder),
        group_(group),
        resumed_(folder.may_resume() ? find_checkpoint(folder.checkpoints(), group) : std::nullopt),
        config_(resumed_ ? with_choices_of(*resumed_, stated, group.size(),
                                           ops::Backend::wants_gpu(stated.training))
                         : stated),
        backend_(ops::Backend::choose(config_.training, group.world().local_rank)),
        step_size_(derive_batch_size(config_.training, backend_.on_gpu(), group.size()).effective),
        neighbours_(start_threads()),
        loaded_(load_inputs(config_, group)),
        digests_(agree_on_inputs()),
        has_same_tokens_(!resumed_ || require_same_inputs(*resumed_, digests_, config_, inputs(), files()) ==
                                          InputMatch::whole),
        state_(resume_state()),
        objective_(config_.objective),
        settings_(decide_settings()),
        privacy_(start_privacy()),
        sampler_(make_sampler()),
        steps_(count_steps(config_, inputs().data, step_size_)),
        last_step_(privacy_ ? privacy_->last_step : steps_),
        reference_(inputs().data, *sampler_, last_step_, state_, saved_scores()),
        checkpointer_(config_, folder, group, state_, reference_, make_manifest(), inputs().data.summary()) {}

  /// Trains, fills the folder, and returns the summary.
  Json train(bool profiles) {
    std::optional<Profile> profile;
    if (profiles && group_.leads()) profile.emplace(backend_.on_gpu());
    try {
      score_with_other_model();
      Json summary = train_policy(profile);
      summary["resumed_from_step"] = resumed_ ? Json(resumed_->manifest.state.step) : Json();
      if (privacy_ && privacy_->ledger) summary["privacy"] = privacy_->ledger->report();
      return finish_run(folder_, group_, std::move(summary));
    } catch (const std::exception& error) {
      folder_.require_own();  // Whatever failed, that would be the cause.
      checkpointer_.report();
      // LibTorch tells how much it wanted, and so how long the rows are.
      if (config_.privacy.hides_data() && is_out_of_memory(error)) throw std::bad_alloc();
      throw;
    }
  }

 private:
  [[nodiscard]] Inputs& inputs() const { return loaded_->inputs; }
  [[nodiscard]] const InputWeights& files() const { return loaded_->files; }
  /// What long work before this process's first step calls now and then, so that it can be saved or stopped.
  std::function<void()> pause() {
    return [this] { checkpointer_.poll(nullptr); };
  }

  Neighbours start_threads() {
    const Neighbours neighbours = count_neighbours(group_);
    ops::cpu::configure(ops::thread_count(config_.training, neighbours.on_cores));
    if (backend_.kernels == ops::Kernels::cpu) ops::cpu::load_onednn();
    return neighbours;
  }

  Json agree_on_inputs() {
    Json digests = describe_inputs(inputs());
    require_agreement(group_, digests);
    if (inputs().data.hides_train) require_same_private_rows(group_, inputs().data);
    return digests;
  }

  RunState resume_state() {
    // Before the first step a checkpoint holds only scores, and those of other tokens are of no use.
    if (!resumed_ || (!has_same_tokens_ && resumed_->manifest.state.step == 0)) return {};
    std::ranges::for_each(resumed_->manifest.warnings, WarningLog::add);
    folder_.resume_from(resumed_->manifest.state.step);
    return resumed_->manifest.state;
  }

  /// The checkpoint's file of the reference's scores. A private run stores none.
  [[nodiscard]] std::optional<fs::path> saved_scores() const {
    if (!resumed_ || !has_same_tokens_ || resumed_->manifest.references.empty()) return std::nullopt;
    return resumed_->path / resumed_->manifest.references;
  }

  RunSettings decide_settings() {
    RunSettings settings(config_, inputs(), backend_, objective_, group_, neighbours_,
                         resumed_ ? resumed_->manifest.choices : Json());
    if (backend_.on_gpu()) check_kernels(backend_, config_.training.compile_model, inputs().model.spec);
    return settings;
  }

  std::optional<PrivateRun> start_privacy() {
    if (!config_.privacy.is_enabled()) return std::nullopt;
    return std::make_optional<PrivateRun>(PrivacySettings(config_, inputs().data.units, step_size_),
                                          folder_.ledger_path(), state_.step, inputs().lineage, group_);
  }

  std::unique_ptr<StepSampler> make_sampler() {
    if (privacy_) return std::make_unique<PoissonSampler>(inputs().data.train, privacy_->settings, group_);
    Dataset& data = inputs().data;
    auto sampler = std::make_unique<Sampler>(data.train, step_size_, config_);
    if (!objective_.needs_kl_baseline()) return sampler;
    if (step_size_ < 2)
      throw InputError(
          "objective.algo kto sets each row against another of its step; raise "
          "training.effective_batch_size, or set objective.algo to apo_zero_unpaired");
    // A row keeps its partner of the first epoch, so that the reference can score them all beforehand.
    data.train_mismatches =
        make_mismatches(sampler->first_uses(0, sampler->steps_per_epoch()), config_.data.max_length);
    data.eval_mismatches = make_mismatches(std::array{batch_of(data.eval)}, config_.data.max_length);
    return sampler;
  }

  [[nodiscard]] Manifest make_manifest() const {
    Manifest manifest;
    manifest.inputs = digests_;
    manifest.inputs[kRowRules] = config_.data.lets_template_drop ? 1 : 2;
    manifest.model_commit = inputs().model.source.commit();
    manifest.choices = settings_.choices();
    return manifest;
  }

  [[nodiscard]] bool must_score_reference() const {
    return objective_.needs_reference() && (state_.step == 0 || !saved_scores());
  }

  /// Checks the digests of some weights against the other ranks' and the checkpoint's, and keeps them for
  /// later checkpoints.
  Json check_weights(Json digests) {
    group_.wait_patiently();  // for a rank with a slower disk
    require_agreement(group_, digests);
    if (resumed_) require_same_weights(*resumed_, digests);
    checkpointer_.add_inputs(digests);
    return digests;
  }

  /// Hands the reference a model to score with. `adapter` may be null.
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

  /// `model.reference` is scored and freed before the policy is loaded, so two models are never held at once.
  void score_with_other_model() {
    const auto& [folder, weights] = std::tie(inputs().reference, files().reference);
    if (!folder || !weights) return;
    if (!must_score_reference()) {
      check_weights(describe_reference_weights(inputs(), files()));
      return;
    }
    {
      LoadedModel other(spec_for(folder->spec, weights), backend_, Parameters::Use::frozen,
                        settings_.sharding);
      connect_shards(other.base, group_);
      weights->read_all(other.base, pause());
      const Json digests = check_weights(describe_reference_weights(inputs(), files()));
      score_reference(*folder, other, nullptr, digests, Reference::When::now);
    }
    if (backend_.on_gpu()) gpu::release_cache();
    checkpointer_.poll_before_break(nullptr);
  }

  Json train_policy(const std::optional<Profile>& profile) {
    const bool is_reference = !inputs().reference && must_score_reference();
    const Stopwatch loading;
    const LoadedModel policy =
        load_policy(config_, inputs(), files(), settings_, group_, state_.step > 0 && !is_reference, pause());
    const auto digest_seconds = [&] { return files().model ? files().model->digest_seconds() : 0; };
    const double load_seconds = loading.seconds() - digest_seconds();
    const Json digests = check_weights(describe_starting_weights(inputs(), files()));
    if (is_reference) {
      // A new adapter changes nothing yet, so the reference leaves it out.
      score_reference(inputs().model, policy,
                      inputs().starting_adapter && policy.adapter ? &*policy.adapter : nullptr, digests,
                      state_.step == 0 ? Reference::When::at_start : Reference::When::now);
    }

    std::optional<DpSgd> dp_sgd;
    if (privacy_) {
      dp_sgd.emplace(privacy_->settings, privacy_->ledger ? &*privacy_->ledger : nullptr, policy.trained(),
                     backend_.kernels, group_);
    }
    Trainer trainer(config_,
                    {.collator = settings_.collator,
                     .steps = steps_,
                     .last_step = last_step_,
                     .memory = settings_.memory.memory_options,
                     .longest_stream = settings_.memory.largest_stream().tokens,
                     .host_bytes = backend_.on_gpu() ? kUnlimitedBytes : settings_.memory.spare_bytes()},
                    policy, *sampler_, group_, std::move(dp_sgd));
    if (resumed_ && state_.step > 0) {
      trainer.resume([&, &checkpoint = *resumed_](Optimizer& optimizer) {
        restore_training(checkpoint, policy.trained(), optimizer);
      });
    }

    SavingHook saving(config_, folder_, group_, inputs(), files(), policy);
    CheckpointHook checkpoints(config_, checkpointer_,
                               {policy.trained(), trainer.optimizer(), saving.checkpoint_files(),
                                saving.widest_type(), saving.inherited()});
    // Only here does the folder change, so a run that fails to build its graphs leaves an earlier run whole.
    StartHook start([&] {
      folder_.claim(saving.bytes_needed());
      group_.defer_stops();
      announce_start(trainer, policy, saving, checkpoints);
    });
    MetricsFile metrics(folder_.path(), Disclosure(config_.privacy.hides_data()));
    const auto poll = [&] { checkpoints.poll(); };
    LoggingHook logging(metrics, config_, trainer, state_, policy);
    EvaluationHook evaluation(metrics, config_.output.eval_steps, trainer, reference_, state_,
                              inputs().data.eval, poll);
    SamplingHook sampling(config_.output, inputs(), trainer, state_, poll);
    // Saving comes before evaluation, so that a slow evaluation holds up no result.
    trainer.train(state_, std::array<Hook*, 7>{&start, &logging, &checkpoints, &saving, &evaluation,
                                               &sampling, &reference_});

    Json summary =
        make_summary(inputs(), settings_, trainer, policy, state_, folder_.result_path(), saving.saved_type(),
                     {{"startup_seconds", logging.startup_seconds()},
                      {"load_seconds", load_seconds},
                      {"digest_seconds", digest_seconds()},
                      {"peak_memory_bytes", std::ranges::max(group_.all_gather(backend_.peak_bytes()))},
                      {"memory_retries", trainer.memory_retries()},
                      {"peak_flops", logging.peak_flops()}});
    if (profile) summary["profile"] = profile->summary();
    return summary;
  }

  /// Says what is about to be trained, and warns of all that can be known before the first step.
  void announce_start(const Trainer& trainer, const LoadedModel& policy, const SavingHook& saving,
                      const CheckpointHook& checkpoints) {
    announce(config_, inputs(), settings_, trainer);
    if (privacy_) privacy_->announce();
    if (resumed_) {
      notice(fmt::format("resuming from {}{}", resumed_->path.string(),
                         resumed_->manifest.choices.at("ranks") == group_.size()
                             ? ""
                             : ", which another count of ranks wrote"));
    }
    folder_.warn_of_space(saving.bytes_needed(), checkpoints.checkpoint_bytes());
    if (config_.training.optimizer == "adamw") saving.warn_of_rounding(trainer.schedule());
    warn_of_endings(config_, inputs());
    warn_of_untrained_tokens(inputs(), policy);
  }

  RunFolder& folder_;
  Group& group_;
  const std::optional<Checkpoint> resumed_;
  const Config config_;
  const ops::Backend backend_;
  const int64_t step_size_;
  const Neighbours neighbours_;
  const std::unique_ptr<LoadedInputs> loaded_;
  const Json digests_;
  const bool has_same_tokens_;
  RunState state_;
  const Objective objective_;
  const RunSettings settings_;
  std::optional<PrivateRun> privacy_;
  const std::unique_ptr<StepSampler> sampler_;
  const int64_t steps_;
  const int64_t last_step_;
  Reference reference_;
  Checkpointer checkpointer_;
};

}  // namespace

std::optional<Json> train(const Config& stated, Group& group, bool profiles) {
  if (profiles && stated.privacy.hides_data())
    throw InputError(
        "--profile cannot be used with privacy.dp_enabled, since times tell of the rows; profile on public "
        "rows with privacy.insecure_seed");
  const WarningLog warnings;
  require_same_config(group, stated);
  RunFolder folder(stated, group);
  if (folder.is_finished()) return std::nullopt;
  return Run(stated, folder, group).train(profiles);
}

}  // namespace prefopt
