#include "run/announcement.h"

#include <algorithm>

#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "config/options/options.h"
#include "model/device/gpu.h"
#include "model/ops/cpu/gemm.h"

namespace prefopt {
namespace {

bool has_privacy_settings(const Config& config) {
  return std::ranges::any_of(options(), [&](const Option& option) {
    return option.key.starts_with("privacy.") && option.write(config) != option.default_value;
  });
}

void warn_of_short_answers(const Config& config, const Dataset& data) {
  const auto count = std::ranges::count_if(
      data.prompts, [&](const OnlinePrompt& prompt) { return prompt.max_tokens < config.online.max_tokens; });
  if (count > 0)
    warn(fmt::format("data.max_length leaves less than online.max_tokens for the answers to {}; raise it",
                     counted(count, "prompt")));
}

void announce_teacher(const Config& config, const Inputs& inputs) {
  if (const auto& teacher = config.model.teacher) {
    const double beta = divergence_of(config.objective);
    const int64_t added = std::ssize(inputs.teacher_prompt.start());
    notice(fmt::format("teacher: {}{}, by {}", printable(*teacher),
                       added > 0 ? fmt::format(" with {} more in each prompt", counted(added, "token")) : "",
                       beta == 0   ? "forward KL"
                       : beta == 1 ? "reverse KL"
                                   : fmt::format("the generalised JSD at {}", beta)));
  }
}

void announce_offloading(const RunSettings& settings) {
  if (settings.sharding.offloads) {
    notice(settings.memory.host_bytes > 0
               ? fmt::format("the optimizer is offloaded, and a rank takes about {} of the host's memory",
                             format_bytes(settings.memory.host_bytes))
               : "the optimizer is offloaded, which saves no memory here, since only a GPU with memory of "
                 "its own gains by it");
  }
}

}  // namespace

void announce(const Config& config, const Inputs& inputs, const RunSettings& settings,
              const Trainer& trainer) {
  const ModelSpec& spec = inputs.model.spec;
  const Schedule schedule = trainer.source().schedule();
  notice(fmt::format("model: {} ({}, {} parameters{}) in {} on {}", inputs.model.source.name(),
                     spec.model_type, format_count(spec.layout().parameter_count()),
                     config.model.random_weights ? ", random weights" : "", settings.backend.precision(),
                     settings.backend.on_gpu() ? gpu::name() : counted(settings.threads, "CPU thread")));
  if (!settings.backend.on_gpu() && !config.training.precision && ops::cpu::has_native_bf16())
    notice("this processor has bf16 instructions, so training.precision=bf16 may be faster");
  const int64_t recomputed = settings.memory.recomputed_layers(settings.memory.largest_stream());
  notice(fmt::format("memory: at most about {} of {}, recomputing {}{} of {}",
                     format_bytes(settings.memory.most_bytes()), format_bytes(settings.memory.memory_bytes),
                     recomputed > settings.memory.memory_options.recomputed_layers ? "up to " : "",
                     recomputed, counted(spec.layer_count(), "layer")));
  announce_offloading(settings);
  if (const Group& group = trainer.group(); group.size() > 1) {
    notice(fmt::format("ranks: {}, started by {}, over {}; {}", group.size(), group.world().launcher,
                       group.backend_name(),
                       settings.sharding.is_full ? "the weights, the gradients and the optimizer are sharded"
                       : settings.sharding.sharded ? "the optimizer is sharded"
                                                   : "the optimizer is not sharded"));
  }
  if (spec.quantization != Quantization::none) {
    notice(spec.quantization == Quantization::to_nf4
               ? "the frozen projections are quantised to NF4"
               : "the frozen projections stay quantised as they are stored");
  }
  if (const auto& adapter = inputs.adapter) {
    notice(fmt::format("LoRA: rank {} and scale {:.3g} on {}, {} trained parameters", adapter->rank,
                       adapter->scale(), counted(std::ssize(adapter->modules), "projection"),
                       format_count(adapter->layout().parameter_count())));
  }
  announce_teacher(config, inputs);
  notice(inputs.data.describe());
  notice(trainer.collator().limits.describe());
  warn_of_short_answers(config, inputs.data);
  if (samples_each_step(config.objective)) {
    notice(fmt::format(
        "{}: {}, with {} of up to {} to each prompt{}, learning rate {}",
        find_algorithm(config.objective.algo).algo, counted(schedule.steps, "step"),
        counted(config.online.samples, "answer"), counted(config.online.max_tokens, "token"),
        inputs.tools ? " and " + counted(std::ssize(inputs.tools->runner.definitions()), "tool") : "",
        schedule.peak));
  } else if (config.is_online()) {
    notice(fmt::format("{}: {} of {} answers to each of {}, learning rate {}",
                       find_algorithm(config.objective.algo).algo, counted(config.online.rounds, "round"),
                       config.online.samples, counted(std::ssize(inputs.data.prompts), "prompt"),
                       schedule.peak));
  } else {
    notice(fmt::format("{}: {} ({:.0f} in an epoch), learning rate {}",
                       find_algorithm(config.objective.algo).algo, counted(schedule.steps, "step"),
                       1 / trainer.source().epoch_at(1), schedule.peak));
  }
  if (config.privacy.dp_enabled == false && has_privacy_settings(config))
    notice(
        "privacy.dp_enabled is false, so the other privacy settings have no effect, and this run is not "
        "private");
  if (config.privacy.is_enabled() && config.data.max_rows)
    warn("with data.max_rows, ε holds for those first rows as the data set, and not for the whole file");
  if (schedule.steps == 1 && schedule.warmup_steps > 0)
    throw InputError(
        "the run has one step, and a warm-up gives that a learning rate of 0; remove the warm-up");
  if (schedule.steps > 0 && schedule.warmup_steps >= schedule.steps)
    warn("the warm-up lasts the whole run, so the rate never reaches its peak");
  if (trainer.collator().limits.effective < trainer.group().size())
    warn("a step has fewer pairs than there are ranks, so some of them idle");
}

}  // namespace prefopt
