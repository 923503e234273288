#include "run/evaluate.h"

#include <fmt/ranges.h>

#include "base/console/output_file.h"
#include "base/console/progress.h"
#include "base/os/machine.h"
#include "data/batch/sampler.h"
#include "model/device/gpu.h"
#include "report/metrics/evaluation.h"
#include "report/run_files.h"
#include "run/checkpoint/same_inputs.h"
#include "run/folder/recorded.h"
#include "run/online/episode_sampler.h"
#include "run/run_settings.h"
#include "saved/saved_model.h"
#include "train/objective/held_out.h"
#include "train/reference.h"

namespace prefopt {
namespace {

/// Runs loaded models over the held-out rows, within `training.memory_limit`.
struct ScoringRunner {
  void run(const LoadedModel& frozen, const std::function<void(Scorer)>& work) const {
    int64_t room = kUnlimitedBytes;
    if (const auto& limit = config.training.memory_limit) {
      const auto weights = static_cast<int64_t>(frozen.base.working().nbytes());
      room = *limit - (backend.on_gpu() ? weights : weights + program_bytes);
      if (room < 2 * MemoryOptions::kLeastLogitsBytes)
        throw InputError("training.memory_limit leaves no room beside the weights' {}; raise it",
                         format_bytes(weights));
      if (backend.on_gpu()) gpu::limit_bytes(*limit);
    }
    const HostMemoryCap cap(backend.on_gpu() ? kUnlimitedBytes : room);
    const int64_t logits_bytes = std::min(MemoryOptions::ample_logits_bytes(backend.on_gpu()), room / 4);
    Group alone;
    work({frozen.decoder({.logits_bytes = logits_bytes}), collator, alone});
  }

  const Config& config;
  const ops::Backend& backend;
  Collator collator;
  int64_t program_bytes = peak_memory_bytes();
};

/// Scores with `model.reference`, or else with the model that training starts from. The weights must match
/// the digests in `recorded`, unless that is empty.
void score_starting_model(const ScoringRunner& runner, const Inputs& inputs, BatchView examples,
                          const Json& recorded) {
  const InputWeights files(runner.config, inputs);
  ModelRecipe recipe = files.other_reference(inputs).value_or(files.starting_model(inputs));
  if (!recipe.read_adapter) recipe.adapter.reset();  // A new adapter changes nothing.
  const LoadedModel frozen = load_model(recipe, {runner.backend});
  const auto describe = files.reference ? describe_reference_weights : describe_starting_weights;
  const std::string changed = recorded.empty() ? "" : first_changed(recorded, describe(inputs, files));
  if (!changed.empty())
    throw InputError(
        "the run's reference has changed since it was trained ({}), so its rewards would be others; put back "
        "those weights, or name a copy of them in model.reference",
        changed);
  runner.run(frozen, [&](Scorer scorer) {
    Reference::Model model{std::move(scorer)};
    Reference::score(model, model.scorer.batches_of(examples));
  });
}

std::string model_to_evaluate(const Config& config, const EvaluateRequest& request) {
  if (request.model) return *request.model;
  if (is_run_folder(expand_home(config.output.dir))) return config.output.dir;
  throw InputError("{} holds no run; train it first, or name a model with --model", config.output.dir);
}

/// The settings that an evaluation shares with the run that trained the model.
struct RunMatch {
  bool has_same_start = false;
  bool has_same_rows = false;
};

/// Compares the config with the run's, since overrides that were given to `train` are easily forgotten.
RunMatch compare_with_run(const Config& config, const fs::path& run) {
  const fs::path its_config = run / run_files::kConfig;
  const std::vector<Difference> differences = result_differences(load_config(its_config), config);
  const auto differences_in = [&](std::initializer_list<const char*> starts) {
    std::vector<Difference> found;
    for (const char* start : starts)
      std::ranges::copy_if(differences, std::back_inserter(found),
                           [&](const Difference& each) { return each.key.starts_with(start); });
    return fmt::to_string(fmt::join(found, ", "));
  };
  if (const std::string split =
          differences_in({"data.train", "data.eval", "data.max_", "data.columns", "data.winner", "data.where",
                          "data.deduplicate", "data.split_by", "training.seed"});
      config.data.eval.empty() && !split.empty()) {
    throw InputError(
        "the run held out other rows, so these may have been trained on: {}; name rows in data.eval with "
        "data.eval_fraction=0, or evaluate {} on any that it held out",
        split, its_config.string());
  }
  if (const std::string measure = differences_in({"model.", "objective."}); !measure.empty())
    warn(fmt::format("the run had other settings than this evaluation: {}; {} has its own", measure,
                     its_config.string()));
  return {differences_in({"model."}).empty(), differences_in({"data.eval"}).empty()};
}

/// Drops the training sources if `data.eval` is set, since they may be large or gone. Private sources that
/// may still exist are kept, so that no private row is evaluated as a public one.
void drop_training_rows(Config& config) {
  if (config.data.eval.empty()) return;
  std::erase_if(config.data.train, [&](const Source& source) {
    std::error_code unreadable;
    const bool may_exist = source.path.find_first_of("*?[:") != std::string::npos ||
                           fs::exists(expand_home(source.path), unreadable);
    return !config.privacy.hides_data() || !may_exist;
  });
}

/// Scores the held-out rows with any reference, and then with the model. `recorded` is for
/// score_starting_model().
Metrics score_held_out_rows(Config config, Inputs& inputs, const SavedWeights& weights,
                            const ops::Backend& backend, const Json& recorded,
                            std::optional<OutputFile>& pairs_file) {
  const Objective objective(config.objective);
  const Batch examples = batch_of(inputs.data.eval);
  objective.add_held_out_texts(inputs.data);
  // The batch size, the accumulation and the effective batch size need to agree only in training.
  config.training.gradient_accumulation_steps.reset();
  const ScoringRunner runner{config, backend,
                             make_collator(config, weights.saved.model.spec,
                                           scoring_batch_size(config.training, backend.on_gpu()), objective)};
  if (objective.needs_reference()) score_starting_model(runner, inputs, examples, recorded);
  gpu::release_cache();
  const LoadedModel frozen = weights.load(backend);
  std::vector<Json> results;
  runner.run(frozen, [&](Scorer scorer) { results = evaluate_examples(objective, examples, scorer); });
  if (pairs_file) pairs_file->write(list_pairs(examples, results, inputs.tokenizer));
  return summarize_held_out(inputs.data, results, [&](BatchView part) { return objective.divisor(part); });
}

/// Samples and judges the held-out prompts, as the evaluations of GRPO and RLOO do.
Metrics sample_held_out_prompts(const Config& config, Inputs& inputs, const SavedWeights& weights,
                                const ops::Backend& backend) {
  inputs.prepare_judges();
  const LoadedModel frozen = weights.load(backend);
  Group alone;
  return EpisodeSampler(config, inputs, frozen.spare_decoding_bytes(config.training.memory_limit), alone)
      .evaluate(frozen.decoder(), [] {})
      .metrics;
}

}  // namespace

Json evaluate(Config config, const EvaluateRequest& request) {
  if (config.data.eval.empty() && config.data.eval_fraction == 0)
    throw InputError("there is nothing to evaluate; set data.eval or data.eval_fraction");
  config.output.sample_prompts.clear();
  const bool samples = is_policy_gradient(config.objective);
  if (samples && request.pairs_file)
    throw InputError("--pairs has no effect, since this config's held-out rows are prompts; remove it");
  std::optional<OutputFile> pairs_file;
  if (request.pairs_file) pairs_file.emplace(*request.pairs_file, kPairsSignature);
  SavedModel saved(model_to_evaluate(config, request), request.base, config.data.max_length);
  if (request.base && !saved.adapter) throw InputError("--base has no effect without an adapter; remove it");
  saved.model.require_head_for(config.objective);
  const auto run = run_folder_of(expand_home(saved.source));
  const RunMatch match = run ? compare_with_run(config, *run) : RunMatch();
  config.training = saved.with_precision(config.training);
  drop_training_rows(config);
  if (!samples) config.online.judge.clear();
  const ops::Backend backend = ops::start_single_process(config.training);

  Inputs inputs(config, Intent::evaluate);
  inputs.data.leave_out(conversations_behind(saved.source),
                        "name other rows in data.eval, or to score these anyway, pass the result of `prefopt "
                        "export` as --model");
  config.data.max_length = inputs.data.decided_length(config.data);
  saved.model.fit_rope(config.data.max_length);
  at_place("--model", [&] { inputs.require_same_tokens(saved.tokenizer_source(), saved.model.spec); });
  const SavedWeights weights(saved);
  const auto& report = inputs.data.eval_report;
  notice(report ? "eval: " + report->describe(false) : inputs.data.describe());

  Json answer{{"model", saved.source}, {"algo", format_as(find_algorithm(config.objective.algo).algo)}};
  answer.update(samples ? sample_held_out_prompts(config, inputs, weights, backend)
                        : score_held_out_rows(config, inputs, weights, backend,
                                              run && match.has_same_start ? recorded_inputs(*run) : Json(),
                                              pairs_file));
  const fs::path best = expand_home(saved.source) / run_files::kBestRecord;
  return match.has_same_rows && fs::exists(best)
             ? widen_for_best_of(answer, member_or<int64_t>(read_json_object(best), "chosen_from", 1))
             : answer;
}

}  // namespace prefopt
