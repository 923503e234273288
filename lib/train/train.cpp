#include "train/train.h"

#include <torch/version.h>

#include "base/arithmetic.h"
#include "base/machine.h"
#include "device/gpu.h"
#include "model/flops.h"
#include "ops/cpu/runtime.h"
#include "train/evaluation_hook.h"
#include "train/logging_hook.h"
#include "train/run_plan.h"
#include "train/saving_hook.h"
#include "train/selftest/selftest.h"
#include "weights/weight_files.h"

namespace prefopt {
namespace {

/// Fills the parameters, and returns the type that the result is to be saved in.
StoredType initialize(Parameters& parameters, const Config& config, const Inputs& inputs) {
  std::optional<StoredType> source_type = StoredType::named(inputs.spec.dtype);
  if (config.model.random_weights) {
    parameters.randomize(inputs.spec.initializer_range, config.training.seed);
  } else {
    source_type = load_weights(inputs.source, parameters);
  }
  return StoredType::named(config.output.dtype).value_or(source_type.value_or(kFloat32));
}

Json data_summary(const Dataset& data) {
  return {{"train_examples", data.train.size()},
          {"eval_examples", data.eval.size()},
          {"train", data.train_counts.to_json()},
          {"eval", data.eval_counts ? data.eval_counts->to_json() : Json()}};
}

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
  const std::string where = trainer.decoder.device().is_cuda()
                                ? gpu::name()
                                : fmt::format("{} CPU threads", settings["threads"].get<int>());
  notice(fmt::format(
      "model: {} ({}, {:.2f}M parameters{}) in {} on {}, recomputing {} of {} layers", inputs.source.name(),
      inputs.spec.family, ratio(inputs.spec.layout().parameter_count(), 1'000'000),
      config.model.random_weights ? ", random weights" : "", settings["precision"].get<std::string>(), where,
      settings["recomputed_layers"].get<int64_t>(), inputs.spec.layers));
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
  if (backend.on_gpu()) require_sound(backend, training.compile_model);
  const Objective objective(config.objective);
  const Collator collator{derive_batch_size(training, backend.on_gpu()), training.share_prefix,
                          objective.scores_prompt(), choose_padding(training), config.data.max_length};
  const int64_t recomputed_layers = count_recomputed_layers(training, inputs.spec, inputs.data, collator,
                                                            backend.type(), backend.usable_bytes());
  Parameters parameters(inputs.spec.layout(), backend.options);
  const StoredType saved_type = initialize(parameters, config, inputs);

  const Decoder decoder(inputs.spec, parameters, backend, recomputed_layers);
  Sampler sampler(inputs.data.train, collator.limits.effective, config.data.shuffle, training.seed);
  Optimizer optimizer(training, parameters, backend.kernels);
  const Schedule schedule(training, count_steps(training, sampler.steps_per_epoch()));
  StepRunner runner(collator, decoder, objective, training.compile_model);
  runner.prepare(sampler, schedule.steps, head_cost(inputs.spec));
  const Trainer trainer{sampler, collator, decoder, objective, runner, optimizer, schedule};
  const Json settings = derived_settings(training, trainer, backend, recomputed_layers, saved_type);

  SavingHook saving(folder, inputs, parameters, saved_type);
  folder.claim(saving.bytes_needed());
  announce(config, inputs, trainer, settings);
  if (training.optimizer == "adamw") saving.warn_of_rounding(schedule);
  MetricsFile metrics(folder.metrics_path());
  LoggingHook logging(metrics, config.output.log_steps, trainer, inputs.spec, backend);
  EvaluationHook evaluation(metrics, config.output.eval_steps, trainer, inputs.data.eval);
  const double startup_seconds = process_age_seconds();
  // Saving comes before the last evaluation, so that stopping a slow one loses no model.
  const LoopTotals totals = run_loop(trainer, std::array<Hook*, 3>{&logging, &saving, &evaluation});

  Json summary{{"format_version", kSummaryFormat},
               {"steps", schedule.steps},
               {"skipped_steps", totals.skipped_steps},
               {"train_seconds", totals.reference_seconds + totals.step_seconds},
               {"reference_seconds", totals.reference_seconds},
               {"startup_seconds", startup_seconds},
               {"peak_memory_bytes", backend.peak_bytes()},
               {"peak_flops", logging.peak_flops()}};
  summary.update(settings);
  summary["data"] = data_summary(inputs.data);
  summary["initial_metrics"] = evaluation.first();
  summary["final_metrics"] = logging.latest();
  summary["final_metrics"].update(evaluation.latest());
  summary["model"] = folder.model_path().string();
  summary["versions"] = {
      {"prefopt", PREFOPT_VERSION},
      {"libtorch", TORCH_VERSION},
      {"model_commit", inputs.source.commit().empty() ? Json() : Json(inputs.source.commit())}};
  folder.finish(summary);
  return summary;
}

std::string describe_summary(const Json& summary) {
  std::string text = fmt::format(
      "trained {} steps in {}, with a peak of {}\nmodel: {}\n", summary["steps"].get<int64_t>(),
      format_duration(summary["train_seconds"].get<double>()),
      format_bytes(summary["peak_memory_bytes"].get<int64_t>()), summary["model"].get<std::string>());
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
