#include "train/train.h"

#include "base/machine.h"
#include "base/progress.h"
#include "device/gpu.h"
#include "dist/agreement.h"
#include "dist/launch.h"
#include "ops/cpu/runtime.h"
#include "train/checkpoint/references.h"
#include "train/checkpoint/resume.h"
#include "train/checkpoint_hook.h"
#include "train/evaluation_hook.h"
#include "train/logging_hook.h"
#include "train/reference.h"
#include "train/saving_hook.h"
#include "train/selftest/selftest.h"
#include "train/start.h"
#include "train/summary.h"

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
  Sampler& sampler;
  const Schedule& schedule;
  RunState& state;
  CheckpointHook& checkpoints;

  [[nodiscard]] std::function<void()> pause() const {
    return [this] { checkpoints.poll(); };
  }
};

/// Before the policy is loaded, so that two models are never held at once.
void score_with_other_model(const Run& run) {
  if (!run.inputs.reference || !run.files.reference || run.state.step > 0) return;
  {
    const OtherReference reference(run.inputs.reference->spec, *run.files.reference, run.plan.backend,
                                   run.plan.memory_bytes);
    const Scorer scorer{reference.decoder(), run.plan.collator, run.group, run.pause()};
    run.group.defer_stops();
    scorer.score_reference(scorer.rounds_of(batch_of(run.inputs.data.eval)));
    score_run(scorer, run.sampler, run.schedule.steps, run.state);
  }
  if (run.plan.backend.on_gpu()) gpu::release_cache();
}

Json train_policy(const Run& run, const std::optional<Checkpoint>& resumed) {
  const auto& [config, group, folder, inputs, files, plan, objective, sampler, schedule, state, checkpoints] =
      run;
  const TrainingConfig& training = config.training;
  const ModelSpec& spec = inputs.model.spec;
  const Policy policy(config, inputs, files, plan.backend, plan.sharing, state.step > 0);
  const Decoder decoder(spec, policy.base, plan.backend, plan.recomputed_layers,
                        policy.adapter ? &*policy.adapter : nullptr);
  // A new adapter changes nothing yet, so the reference can leave it out.
  const Decoder reference = inputs.starting_adapter ? decoder : Decoder(spec, policy.base, plan.backend);
  Optimizer optimizer(training, policy.trained(), plan.backend.kernels);
  Reducer reducer(group, policy.trained(), spec.layer_count());
  if (resumed && state.step > 0) {
    restore_training(*resumed, policy.trained(), optimizer);
    reducer.share_weights();
  }
  StepRunner runner(plan.collator, decoder, objective,
                    {training.compile_model, static_cast<uint64_t>(training.seed), group.rank(),
                     training.pad_across_ranks});
  runner.prepare(sampler, schedule.steps);
  require_agreement(group, runner.describe_plans());
  const Trainer trainer{
      group,         sampler,
      plan.collator, decoder,
      objective,     runner,
      reducer,       optimizer,
      schedule,      objective.needs_reference() && !inputs.reference ? &reference : nullptr,
      run.pause()};

  SavingHook saving(folder, group, inputs, policy, files.base_fingerprint);
  checkpoints.attach(policy.trained(), optimizer, saving.checkpoint_files(), policy.saved_type);
  folder.claim(saving.bytes_needed());
  group.defer_stops();
  announce(config, inputs, plan, trainer);
  if (resumed) {
    notice(fmt::format(
        "resuming from {}{}", resumed->path.string(),
        resumed->manifest.choices.at("ranks") == group.size() ? "" : ", which another count of ranks wrote"));
  }
  folder.warn_of_space(saving.bytes_needed(), checkpoints.bytes_needed());
  if (training.optimizer == "adamw") saving.warn_of_rounding(schedule);
  MetricsFile metrics =
      group.leads() ? MetricsFile(folder.metrics_path(), state.step, state.evaluated_step) : MetricsFile();
  LoggingHook logging(metrics, config.output.log_steps, trainer, state, spec,
                      policy.adapter ? policy.trained().layout().parameter_count() : 0);
  EvaluationHook evaluation(metrics, config.output.eval_steps, trainer, state, inputs.data.eval);
  const double startup_seconds = process_age_seconds();
  // Saving comes before evaluation, so that a kill in a slow one loses nothing.
  run_loop(trainer, state, std::array<Hook*, 4>{&logging, &checkpoints, &saving, &evaluation});

  const std::vector<Json> peaks = group.gather(plan.backend.peak_bytes());
  return make_summary(inputs, plan, trainer, policy, state, folder.result_path(),
                      {{"startup_seconds", startup_seconds},
                       {"peak_memory_bytes", std::ranges::max(peaks)},
                       {"peak_flops", logging.peak_flops()},
                       {"resumed_from_step", resumed ? Json(resumed->manifest.state.step) : Json()}});
}

}  // namespace

std::optional<Json> train(const Config& stated, Group& group) {
  require_same_config(group, stated);
  RunFolder folder(stated, group);
  if (folder.is_finished()) return std::nullopt;
  const bool on_gpu = ops::Backend::choose(stated.training, group.world().local_rank).on_gpu();
  const auto resumed = folder.may_resume() ? find_checkpoint(folder.checkpoints(), group) : std::nullopt;
  const Config config = resumed ? with_choices_of(*resumed, stated, group.size(), on_gpu) : stated;
  const TrainingConfig& training = config.training;
  const BatchSize batch = derive_batch_size(training, on_gpu, group.size());
  const Neighbours neighbours = count_neighbours(group);
  ops::cpu::configure(thread_count(training, neighbours.on_cores));

  const auto loaded = load_inputs(config, group);
  auto& [inputs, files] = *loaded;
  Manifest manifest;
  manifest.inputs = describe_inputs(inputs, files);
  manifest.model_commit = inputs.model.source.commit();
  require_agreement(group, manifest.inputs);
  RunState state;
  if (resumed) {
    require_same_inputs(*resumed, manifest.inputs);
    read_references(resumed->path / resumed->manifest.references, inputs.data);
    state = resumed->manifest.state;
    folder.resume_from(state.step);
  }

  const Objective objective(config.objective);
  const RunPlan plan(config, inputs, batch, objective, group, neighbours,
                     resumed ? resumed->manifest.choices : Json());
  if (on_gpu) require_sound(plan.backend, training.compile_model, inputs.model.spec);
  Sampler sampler(inputs.data.train, batch.effective, config.data.shuffle, training.seed);
  const Schedule schedule(training, count_steps(training, sampler.steps_per_epoch()),
                          config.trains_adapter());
  manifest.choices = plan.choices();
  CheckpointHook checkpoints(config.output, folder, group, state, inputs.data, manifest);

  const Run run{config, group, folder, inputs, files, plan, objective, sampler, schedule, state, checkpoints};
  score_with_other_model(run);
  const Json summary = train_policy(run, resumed);
  folder.finish(summary);
  return summary;
}

std::optional<Json> train(const Config& config) {
  Group alone;
  return train(config, alone);
}

}  // namespace prefopt
