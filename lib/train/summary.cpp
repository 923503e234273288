#include "train/summary.h"

#include <torch/version.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "config/options.h"
#include "device/gpu.h"
#include "device/profile.h"

namespace prefopt {
namespace {

bool has_privacy_settings(const Config& config) {
  return std::ranges::any_of(options(), [&](const Option& option) {
    return option.key.starts_with("privacy.") && option.write(config) != option.default_value;
  });
}

}  // namespace

void announce(const Config& config, const Inputs& inputs, const RunPlan& plan, const Trainer& trainer) {
  const ModelSpec& spec = inputs.model.spec;
  notice(fmt::format("model: {} ({}, {:.2f}M parameters{}) in {} on {}", inputs.model.source.name(),
                     spec.family->model_type, ratio(spec.layout().parameter_count(), 1'000'000),
                     config.model.random_weights ? ", random weights" : "", plan.backend.precision_name(),
                     plan.backend.on_gpu() ? gpu::name() : fmt::format("{} CPU threads", plan.threads)));
  const int64_t recomputed = plan.memory.recomputed_layers(plan.memory.largest_stream());
  notice(fmt::format("memory: at most about {} of {}, recomputing {}{} of {} layers",
                     format_bytes(plan.memory.most_bytes()), format_bytes(plan.memory.memory_bytes),
                     recomputed > plan.memory.thrift.recomputed_layers ? "up to " : "", recomputed,
                     spec.layer_count()));
  if (const Group& group = trainer.group; group.size() > 1) {
    notice(fmt::format("ranks: {}, started by {}, over {}; the optimizer is {}", group.size(),
                       group.world().launcher, group.backend_name(),
                       plan.sharing.sharded ? "sharded" : "not sharded"));
  }
  if (const auto& adapter = inputs.adapter) {
    notice(fmt::format("LoRA: rank {} and scale {:.3g} on {} projections, {} trained parameters",
                       adapter->rank, adapter->scale(), adapter->modules.size(),
                       adapter->layout().parameter_count()));
  }
  notice(inputs.data.describe());
  notice(trainer.collator.limits.describe());
  notice(fmt::format("{}: {} steps ({:.0f} in an epoch), learning rate {}", config.objective.algo,
                     trainer.schedule.steps, 1 / trainer.sampler.epoch_at(1), trainer.schedule.peak));
  if (config.privacy.dp_enabled == false && has_privacy_settings(config))
    notice(
        "privacy.dp_enabled is false, so the other privacy settings have no effect, and this run is not "
        "private");
  if (config.privacy.is_enabled() && config.data.max_rows)
    warn("with data.max_rows, ε holds for those first rows as the data set, and not for the whole file");
  if (trainer.schedule.warmup_steps >= trainer.schedule.steps)
    warn("the warm-up lasts the whole run, so the rate never reaches its peak");
  if (trainer.collator.limits.effective < trainer.group.size())
    warn("a step has fewer pairs than there are ranks, so some of them idle");
}

Json make_summary(const Inputs& inputs, const RunPlan& plan, const Trainer& trainer, const Policy& policy,
                  const RunState& state, const fs::path& result, const Json& measured) {
  Json summary{{"format_version", kSummaryFormat}, {"steps", state.step}};
  if (!trainer.hides_data) {
    summary.update(Json{{"skipped_steps", state.skipped_steps},
                        {"train_seconds", state.reference_seconds + state.step_seconds},
                        {"reference_seconds", state.reference_seconds},
                        {"wait_seconds", state.wait_seconds}});
    summary.update(measured);
  }
  // Each setting that `auto` or `null` left open, as it was decided.
  summary.update(plan.choices());
  summary.update(Json{{"memory_limit", plan.memory.memory_bytes},
                      {"learning_rate", trainer.schedule.peak},
                      {"warmup_steps", trainer.schedule.warmup_steps},
                      {"max_grad_norm", trainer.optimizer.clip_norm()},
                      {"dtype", policy.saved_type.in_option}});
  summary.update(trainer.objective.derived());
  summary["lora_alpha"] = inputs.adapter ? Json(inputs.adapter->alpha) : Json();
  summary["trained_parameters"] = policy.trained().layout().parameter_count();
  summary["data"] = inputs.data.summary();
  summary["initial_metrics"] = state.first_evaluation;
  summary["final_metrics"] = state.latest_line;
  summary["final_metrics"].update(state.latest_evaluation);
  summary[inputs.adapter ? "adapter" : "model"] = result.string();
  const std::string commit = inputs.model.source.commit();
  summary["versions"] = {{"prefopt", PREFOPT_VERSION},
                         {"libtorch", TORCH_VERSION},
                         {"model_commit", commit.empty() ? Json() : Json(commit)}};
  return summary;
}

std::string describe_summary(const Json& summary) {
  const char* result = summary.contains("adapter") ? "adapter" : "model";
  std::string text = fmt::format("trained {} steps", summary["steps"].get<int64_t>());
  if (summary.contains("train_seconds")) {
    text += fmt::format(" in {}, with a peak of {}", format_duration(summary["train_seconds"].get<double>()),
                        format_bytes(summary["peak_memory_bytes"].get<int64_t>()));
  }
  text += fmt::format("\n{}: {}\n", result, summary[result].get<std::string>());
  if (const auto skipped = member_or<int64_t>(summary, "skipped_steps", 0); skipped > 0)
    text += fmt::format("skipped steps: {}\n", skipped);
  if (const Json& privacy = member(summary, "privacy"); !privacy.is_null()) {
    text +=
        privacy["private"] == true
            ? fmt::format("privacy: ε = {:.4g} at δ = {:.3g} for each {}\n", privacy["epsilon"].get<double>(),
                          privacy["delta"].get<double>(), privacy["unit"].get<std::string>())
            : "privacy: none, since privacy.insecure_seed is set\n";
  }
  for (const std::string name : {"loss", "preference_accuracy"}) {
    const std::string key = "eval_" + name;
    if (!summary["initial_metrics"].contains(key)) continue;
    text += fmt::format("held-out {}: {:.3f} before, {:.3f} after\n", name,
                        summary["initial_metrics"][key].get<double>(),
                        summary["final_metrics"][key].get<double>());
  }
  if (summary.contains("profile")) text += describe_profile(summary["profile"]);
  return text;
}

}  // namespace prefopt
