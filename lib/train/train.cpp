#include "train/train.h"

#include "base/arithmetic.h"
#include "base/machine.h"
#include "base/progress.h"
#include "device/gpu.h"
#include "device/memory.h"
#include "device/profile.h"
#include "dist/agreement.h"
#include "dist/launch.h"
#include "model/frozen_model.h"
#include "ops/cpu/runtime.h"
#include "privacy/poisson_sampler.h"
#include "train/announcement.h"
#include "train/checkpoint/references.h"
#include "train/checkpoint/resume.h"
#include "train/checkpoint/same_inputs.h"
#include "train/checkpoint_hook.h"
#include "train/evaluation_hook.h"
#include "train/logging_hook.h"
#include "train/private_run.h"
#include "train/private_runner.h"
#include "train/reference.h"
#include "train/sampling_hook.h"
#include "train/saving_hook.h"
#include "train/selftest/selftest.h"
#include "train/start.h"
#include "train/step_runner.h"
#include "train/summary.h"
#include "train/token_checks.h"

namespace prefopt {
namespace {

/// A run whose inputs are read and whose settings are decided, before any weights are loaded.
struct Run {
  const Config& config;
  Group& group;
  RunFolder& folder;
  Inputs& inputs;
  const InputWeights& files;
  const RunPlan& plan;
  const Objective& objective;
  StepSampler& sampler;
  const Schedule& schedule;
  std::optional<PrivateRun>& privacy;
  RunState& state;
  CheckpointHook& checkpoints;
  const std::optional<Profile>& profile;
  const std::optional<Checkpoint>& resumed;
  /// A private run's checkpoint has no scores of the reference, and those of other tokens are of no use.
  bool lacks_scores;

  [[nodiscard]] int64_t last_step() const { return privacy ? privacy->last_step : schedule.steps; }
  [[nodiscard]] std::function<void()> pause() const {
    return [this] { checkpoints.poll(); };
  }
  [[nodiscard]] bool must_score_again() const {
    return lacks_scores && state.step > 0 && objective.needs_reference();
  }
};

void score_everything(const Run& run, const Decoder& reference, const std::string& identity) {
  const Scorer scorer{reference, run.plan.collator, run.group, run.pause(), run.config.privacy.hides_data(),
                      identity};
  run.group.defer_stops();
  scorer.score_reference(scorer.rounds_of(batch_of(run.inputs.data.eval)));
  score_run(scorer, run.sampler, run.last_step(), run.state);
}

/// Holds the digests of some weights to the other ranks' and the checkpoint's, and keeps them for later
/// checkpoints.
Json check_weights(const Run& run, Json digests) {
  run.group.wait_patiently();  // for a rank with a slower disk
  require_agreement(run.group, digests);
  if (run.resumed) require_same_weights(*run.resumed, digests);
  run.checkpoints.add_inputs(digests);
  return digests;
}

/// Before the policy is loaded, so that two models are never held at once.
void score_with_other_model(const Run& run) {
  if (!run.inputs.reference || !run.files.reference) return;
  if (run.state.step > 0 && !run.must_score_again()) {
    check_weights(run, describe_reference_weights(run.inputs, run.files));
    return;
  }
  {
    const ModelFolder& model = *run.inputs.reference;
    const FrozenModel other(model.spec, std::nullopt, run.plan.backend);
    run.files.reference->read_all(other.base, run.pause());
    const Json digests = check_weights(run, describe_reference_weights(run.inputs, run.files));
    score_everything(run, other.decoder(model.spec, {.logits_bytes = run.plan.memory.thrift.logits_bytes}),
                     identify_reference(run.config, run.plan, model, digests, nullptr, run.group, run.state));
  }
  if (run.plan.backend.on_gpu()) gpu::release_cache();
  run.checkpoints.poll_before_break();
}

std::unique_ptr<GradientSource> make_runner(const Run& run, const Collator& collator, const Decoder& decoder,
                                            const Parameters& trained) {
  const TrainingConfig& training = run.config.training;
  const auto seed = static_cast<uint64_t>(training.seed);
  if (auto& privacy = run.privacy) {
    return std::make_unique<PrivateRunner>(
        PrivateRunner::Parts{collator, decoder, run.objective, trained, run.group, privacy->plan,
                             privacy->ledger ? &*privacy->ledger : nullptr, seed});
  }
  auto runner = std::make_unique<StepRunner>(
      collator, decoder, run.objective,
      StepRunner::Settings{training.compile_model, seed, run.group.rank(), training.pad_across_ranks});
  runner->prepare(run.sampler, run.schedule.steps);
  require_agreement(run.group, runner->describe_plans());
  return runner;
}

/// Takes the folder, and runs the loop with its hooks.
Json train_into_folder(const Run& run, const Trainer& trainer, const Policy& policy) {
  const auto& [config, group, folder, inputs, files, plan, objective, sampler, schedule, privacy, state,
               checkpoints, profile, resumed, lacks_scores] = run;
  SavingHook saving(config, folder, group, inputs, files, policy);
  checkpoints.attach(policy.trained(), trainer.optimizer, saving.checkpoint_files(), saving.widest_type());
  folder.claim(saving.bytes_needed());
  group.defer_stops();
  announce(config, inputs, plan, trainer);
  if (privacy) privacy->announce();
  if (resumed) {
    notice(fmt::format(
        "resuming from {}{}", resumed->path.string(),
        resumed->manifest.choices.at("ranks") == group.size() ? "" : ", which another count of ranks wrote"));
  }
  folder.warn_of_space(saving.bytes_needed(), checkpoints.bytes_needed());
  if (config.training.optimizer == "adamw") saving.foretell_rounding(schedule);
  warn_of_endings(config, inputs);
  warn_of_untrained_tokens(inputs, policy);
  MetricsFile metrics =
      group.leads() ? MetricsFile(folder.path(), state.step, state.evaluated_step, !trainer.hides_data)
                    : MetricsFile();
  LoggingHook logging(metrics, config.output.log_steps, trainer, state, inputs.model.spec,
                      policy.adapter ? policy.trained().layout().parameter_count() : 0);
  EvaluationHook evaluation(metrics, config.output.eval_steps, trainer, state, inputs.data.eval);
  SamplingHook sampling(config.output, inputs, trainer, state);
  const double startup_seconds = process_age_seconds();
  // Saving comes before evaluation, so that a slow one holds up no result.
  run_loop(trainer, state, std::array<Hook*, 5>{&logging, &checkpoints, &saving, &evaluation, &sampling});

  const std::vector<Json> peaks = group.gather(plan.backend.peak_bytes());
  Json summary = make_summary(inputs, plan, trainer, policy, state, folder.result_path(), saving.saved_type(),
                              {{"startup_seconds", startup_seconds},
                               {"load_seconds", policy.load_seconds},
                               {"digest_seconds", files.model ? files.model->digest_seconds() : 0},
                               {"peak_memory_bytes", std::ranges::max(peaks)},
                               {"memory_retries", trainer.fallback->retries()},
                               {"peak_flops", logging.peak_flops()}});
  if (profile) summary["profile"] = profile->summary();
  summary["resumed_from_step"] = resumed ? Json(resumed->manifest.state.step) : Json();
  if (privacy && privacy->ledger) summary["privacy"] = privacy->ledger->report();
  return summary;
}

Json train_policy(const Run& run) {
  const auto& [config, group, folder, inputs, files, plan, objective, sampler, schedule, privacy, state,
               checkpoints, profile, resumed, lacks_scores] = run;
  const ModelSpec& spec = inputs.model.spec;
  const bool is_own_reference = objective.needs_reference() && !inputs.reference;
  const bool scores_again = is_own_reference && run.must_score_again();
  Policy policy(config, inputs, files, plan.backend, plan.sharing, state.step > 0 && !scores_again,
                run.pause());
  const Json digests = check_weights(run, describe_starting_weights(inputs, files));
  if (privacy) policy.trained().keep_gradients_by_unit(plan.memory.unit_sinks);
  const Adapter* const adapter = policy.adapter ? &*policy.adapter : nullptr;
  // A new adapter changes nothing yet, so the reference can leave it out.
  const Adapter* const starting_adapter = inputs.starting_adapter ? adapter : nullptr;
  const Decoder reference(spec, policy.base, plan.backend, plan.memory.thrift, starting_adapter);
  if (scores_again) score_everything(run, reference, "");

  Decoder decoder(spec, policy.base, plan.backend, plan.memory.thrift, adapter);
  Collator collator = plan.collator;
  MemoryFallback fallback(collator, decoder, plan.memory.largest_stream().rows,
                          plan.backend.on_gpu() ? kUnlimitedBytes : plan.memory.spare_bytes());
  Optimizer optimizer(config.training, policy.trained(), plan.backend.kernels, privacy.has_value());
  Reducer reducer(group, policy.trained(), spec.layer_count());
  if (resumed && state.step > 0) {
    restore_training(*resumed, policy.trained(), optimizer);
    reducer.share_weights();
  }
  const auto runner = make_runner(run, collator, decoder, policy.trained());
  const Trainer trainer{.group = group,
                        .sampler = sampler,
                        .collator = collator,
                        .decoder = decoder,
                        .objective = objective,
                        .runner = *runner,
                        .reducer = reducer,
                        .optimizer = optimizer,
                        .schedule = schedule,
                        .reference = is_own_reference ? &reference : nullptr,
                        .pause = run.pause(),
                        .last_step = run.last_step(),
                        .hides_data = config.privacy.hides_data(),
                        .fallback = &fallback,
                        .reference_identity = is_own_reference
                                                  ? identify_reference(config, plan, inputs.model, digests,
                                                                       starting_adapter, group, state)
                                                  : ""};
  return train_into_folder(run, trainer, policy);
}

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
  const bool on_gpu = ops::Backend::wants_gpu(stated.training);
  const auto resumed = folder.may_resume() ? find_checkpoint(folder.checkpoints(), group) : std::nullopt;
  const Config config = resumed ? with_choices_of(*resumed, stated, group.size(), on_gpu) : stated;
  const TrainingConfig& training = config.training;
  const ops::Backend backend = ops::Backend::choose(training, group.world().local_rank);
  const BatchSize batch = derive_batch_size(training, on_gpu, group.size());
  const Neighbours neighbours = count_neighbours(group);
  ops::cpu::configure(ops::thread_count(training, neighbours.on_cores));

  const auto loaded = load_inputs(config, group);
  auto& [inputs, files] = *loaded;
  Manifest manifest;
  manifest.inputs = describe_inputs(inputs);
  manifest.model_commit = inputs.model.source.commit();
  require_agreement(group, manifest.inputs);
  if (inputs.data.hides_train) require_same_private_rows(group, inputs.data);
  RunState state;
  const bool has_same_tokens =
      !resumed || require_same_inputs(*resumed, manifest.inputs, config, inputs, files) == Sameness::whole;
  // Before the first step, a checkpoint holds nothing but scores.
  if (resumed && (has_same_tokens || resumed->manifest.state.step > 0)) {
    if (const std::string& file = resumed->manifest.references; !file.empty() && has_same_tokens)
      read_references(resumed->path / file, inputs.data);
    state = resumed->manifest.state;
    std::ranges::for_each(resumed->manifest.warnings, WarningLog::add);
    folder.resume_from(state.step);
  }

  const Objective objective(config.objective);
  const RunPlan plan(config, inputs, backend, objective, group, neighbours,
                     resumed ? resumed->manifest.choices : Json());
  if (on_gpu) require_sound(plan.backend, training.compile_model, inputs.model.spec);
  std::optional<PrivateRun> privacy;
  std::unique_ptr<StepSampler> sampler;
  int64_t steps = 0;
  if (config.privacy.is_enabled()) {
    const PrivacyPlan& promise = privacy
                                     .emplace(PrivacyPlan(config, inputs.data.units, batch.effective),
                                              folder.ledger_path(), state.step, inputs.lineage, group)
                                     .plan;
    sampler = std::make_unique<PoissonSampler>(inputs.data.train, promise, group);
    steps = promise.spending.steps;
  } else {
    sampler = std::make_unique<Sampler>(inputs.data.train, batch.effective, config.data.shuffle,
                                        training.seed, config.data.group_by_prompt);
    steps = count_steps(training, inputs.data, batch.effective);
  }
  const Schedule schedule(training, steps, config.trains_adapter());
  manifest.choices = plan.choices();
  CheckpointHook checkpoints(config, folder, group, state, inputs.data, manifest);

  std::optional<Profile> profile;
  if (profiles && group.leads()) profile.emplace(on_gpu);
  const Run run{config, group,       folder,   inputs,   files,
                plan,   objective,   *sampler, schedule, privacy,
                state,  checkpoints, profile,  resumed,  privacy || !has_same_tokens};
  try {
    score_with_other_model(run);
    return folder.finish(train_policy(run));
  } catch (const std::exception& error) {
    folder.require_own();  // Whatever failed, that would be the cause.
    checkpoints.report();
    // LibTorch tells how much it wanted, and so how long the rows are.
    if (config.privacy.hides_data() && is_out_of_memory(error)) throw std::bad_alloc();
    throw;
  }
}

std::optional<Json> train(const Config& config) {
  Group alone;
  return train(config, alone);
}

}  // namespace prefopt
