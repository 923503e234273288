#include "run/evaluate.h"

#include <fmt/ranges.h>

#include "base/console/output_file.h"
#include "base/console/progress.h"
#include "data/batch/sampler.h"
#include "report/metrics/evaluation.h"
#include "report/run_files.h"
#include "run/folder/recorded.h"
#include "run/held_out_evaluator.h"
#include "saved/saved_model.h"

namespace prefopt {
namespace {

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

}  // namespace

Json evaluate(Config config, const EvaluateRequest& request) {
  if (config.data.eval.empty() && config.data.eval_fraction == 0)
    throw InputError("there is nothing to evaluate; set data.eval or data.eval_fraction");
  config.output.sample_prompts.clear();
  const bool samples = samples_each_step(config.objective);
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
  const Evaluation evaluation =
      HeldOutEvaluator(config, inputs, backend, run && match.has_same_start ? recorded_inputs(*run) : Json())
          .evaluate(weights);
  if (pairs_file)
    pairs_file->write(list_pairs(batch_of(inputs.data.eval), evaluation.results, inputs.tokenizer));
  answer.update(evaluation.metrics);
  const fs::path best = expand_home(saved.source) / run_files::kBestRecord;
  return match.has_same_rows && fs::exists(best)
             ? widen_for_best_of(answer, member_or<int64_t>(read_json_object(best), "chosen_from", 1))
             : answer;
}

}  // namespace prefopt
