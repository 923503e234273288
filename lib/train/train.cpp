#include "train/train.h"

#include <torch/version.h>

#include "base/arithmetic.h"
#include "base/machine.h"
#include "device/gpu.h"
#include "model/flops.h"
#include "ops/cpu/runtime.h"
#include "train/evaluation_hook.h"
#include "train/logging_hook.h"
#include "train/reference.h"
#include "train/run_plan.h"
#include "train/saving_hook.h"
#include "train/selftest/selftest.h"

namespace prefopt {
namespace {

/// Each setting that `auto` or `null` left open, as it was decided.
Json derived_settings(const TrainingConfig& training, const Trainer& trainer, const ops::Backend& backend,
                      int64_t recomputed_layers, const StoredType& saved_type) {
  const BatchSize& batch = trainer.collator.limits;
  Json settings{{"effective_batch_size", batch.effective},
                {"batch_size", batch.micro_pairs},
                {"gradient_accumulation_steps", batch.accumulation_steps()},
                {"micro_batch_tokens", batch.micro_tokens},
                {"learning_rate", trainer.schedule.peak},
                {"warmup_steps", trainer.schedule.warmup_steps},
                {"max_grad_norm", trainer.optimizer.clip_norm()},
                {"device", backend.on_gpu() ? "cuda" : "cpu"},
                {"precision", backend.precision_name()},
                {"threads", thread_count(training)},
                {"padding", padding_name(training)},
                {"recomputed_layers", recomputed_layers},
                {"dtype", saved_type.in_option}};
  settings.update(trainer.objective.derived());
  return settings;
}

void announce(const Config& config, const Inputs& inputs, const Trainer& trainer, const Json& settings) {
  const ModelSpec& spec = inputs.model.spec;
  const std::string where = trainer.decoder.device().is_cuda()
                                ? gpu::name()
                                : fmt::format("{} CPU threads", settings["threads"].get<int>());
  notice(fmt::format(
      "model: {} ({}, {:.2f}M parameters{}) in {} on {}, recomputing {} of {} layers",
      inputs.model.source.name(), spec.family->model_type, ratio(spec.layout().parameter_count(), 1'000'000),
      config.model.random_weights ? ", random weights" : "", settings["precision"].get<std::string>(), where,
      settings["recomputed_layers"].get<int64_t>(), spec.layer_count()));
  if (const auto& adapter = inputs.adapter) {
    notice(fmt::format("LoRA: rank {} and scale {:.3g} on {} projections, {} trained parameters",
                       adapter->rank, adapter->scale(), adapter->modules.size(),
                       adapter->layout().parameter_count()));
  }
  notice(inputs.data.describe());
  notice(trainer.collator.limits.describe());
  notice(fmt::format("{}: {} steps ({} in an epoch), learning rate {}", config.objective.algo,
                     trainer.schedule.steps, trainer.sampler.steps_per_epoch(), trainer.schedule.peak));
  if (trainer.schedule.warmup_steps >= trainer.schedule.steps)
    warn("the warm-up lasts the whole run, so the rate never reaches its peak");
}

}  // namespace

std::optional<Json> train(const Config& config) {
  RunFolder folder(config);
  if (folder.is_finished()) return std::nullopt;
  const TrainingConfig& training = config.training;
  ops::cpu::configure(thread_count(training));
  const ops::Backend backend = ops::Backend::choose(training);

  Inputs inputs(config);
  const InputWeights files(config, inputs);
  const ModelSpec& spec = inputs.model.spec;
  backend.check_head_width(spec.head_width);
  if (backend.on_gpu()) require_sound(backend, training.compile_model, spec);
  const Objective objective(config.objective);
  const Collator collator{derive_batch_size(training, backend.on_gpu()), training.share_prefix,
                          objective.scores_prompt(), choose_padding(training), config.data.max_length};
  const int64_t recomputed_layers =
      count_recomputed_layers(training, spec, inputs.data, collator, backend.type(),
                              Policy::state_bytes(training, inputs, backend.type()), backend.usable_bytes());
  Sampler sampler(inputs.data.train, collator.limits.effective, config.data.shuffle, training.seed);
  const Schedule schedule(training, count_steps(training, sampler.steps_per_epoch()),
                          config.trains_adapter());
  // Before the policy is loaded, so that two models are never held at once.
  double reference_seconds = 0;
  if (inputs.reference && files.reference) {
    reference_seconds = score_with_other_model(inputs.reference->spec, *files.reference, backend, collator,
                                               sampler, schedule.steps, inputs.data.eval);
    if (backend.on_gpu()) gpu::release_cache();
  }

  const Policy policy(config, inputs, files, backend);
  const Decoder decoder(spec, policy.base, backend, recomputed_layers,
                        policy.adapter ? &*policy.adapter : nullptr);
  // A new adapter changes nothing yet, so the reference can leave it out.
  const Decoder reference = inputs.starting_adapter ? decoder : Decoder(spec, policy.base, backend);
  Optimizer optimizer(training, policy.trained(), backend.kernels);
  StepRunner runner(collator, decoder, objective, training.compile_model, training.seed);
  runner.prepare(sampler, schedule.steps, head_cost(spec));
  const Trainer trainer{
      sampler, collator,  decoder,  objective,
      runner,  optimizer, schedule, objective.needs_reference() && !inputs.reference ? &reference : nullptr};
  const Json settings = derived_settings(training, trainer, backend, recomputed_layers, policy.saved_type);
  const int64_t trained = policy.trained().layout().parameter_count();

  SavingHook saving(folder, inputs, policy, files.base_fingerprint);
  folder.claim(saving.bytes_needed());
  announce(config, inputs, trainer, settings);
  if (training.optimizer == "adamw") saving.warn_of_rounding(schedule);
  MetricsFile metrics(folder.metrics_path());
  LoggingHook logging(metrics, config.output.log_steps, trainer, spec, policy.adapter ? trained : 0, backend);
  EvaluationHook evaluation(metrics, config.output.eval_steps, trainer, inputs.data.eval);
  const double startup_seconds = process_age_seconds();
  // Saving comes before the last evaluation, so that stopping a slow one loses no model.
  const LoopTotals totals = run_loop(trainer, std::array<Hook*, 3>{&logging, &saving, &evaluation});

  reference_seconds += totals.reference_seconds;
  Json summary{
      {"format_version", kSummaryFormat},          {"steps", schedule.steps},
      {"skipped_steps", totals.skipped_steps},     {"train_seconds", reference_seconds + totals.step_seconds},
      {"reference_seconds", reference_seconds},    {"startup_seconds", startup_seconds},
      {"peak_memory_bytes", backend.peak_bytes()}, {"peak_flops", logging.peak_flops()}};
  summary.update(settings);
  summary["lora_alpha"] = inputs.adapter ? Json(inputs.adapter->alpha) : Json();
  summary["trained_parameters"] = trained;
  summary["data"] = inputs.data.summary();
  summary["initial_metrics"] = evaluation.first();
  summary["final_metrics"] = logging.latest();
  summary["final_metrics"].update(evaluation.latest());
  summary[inputs.adapter ? "adapter" : "model"] = folder.result_path().string();
  const std::string commit = inputs.model.source.commit();
  summary["versions"] = {{"prefopt", PREFOPT_VERSION},
                         {"libtorch", TORCH_VERSION},
                         {"model_commit", commit.empty() ? Json() : Json(commit)}};
  folder.finish(summary);
  return summary;
}

std::string describe_summary(const Json& summary) {
  const char* result = summary.contains("adapter") ? "adapter" : "model";
  std::string text = fmt::format(
      "trained {} steps in {}, with a peak of {}\n{}: {}\n", summary["steps"].get<int64_t>(),
      format_duration(summary["train_seconds"].get<double>()),
      format_bytes(summary["peak_memory_bytes"].get<int64_t>()), result, summary[result].get<std::string>());
  if (const auto skipped = summary["skipped_steps"].get<int64_t>(); skipped > 0)
    text += fmt::format("skipped steps: {}\n", skipped);
  for (const std::string name : {"loss", "preference_accuracy"}) {
    const std::string key = "eval_" + name;
    if (!summary["initial_metrics"].contains(key)) continue;
    text += fmt::format("held-out {}: {:.3f} before, {:.3f} after\n", name,
                        summary["initial_metrics"][key].get<double>(),
                        summary["final_metrics"][key].get<double>());
  }
  return text;
}

}  // namespace prefopt
