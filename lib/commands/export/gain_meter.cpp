#include "commands/export/gain_meter.h"

#include <ATen/ops/zeros.h>

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "config/options/config_file.h"
#include "model/ops/dispatch.h"
#include "model/ops/linear/grouped_matmul.h"
#include "report/metrics/evaluation.h"
#include "report/run_files.h"
#include "run/folder/recorded.h"

namespace prefopt {
namespace {

/// Keeps at most `most` items, at even intervals.
template <class Item>
void thin_out(std::vector<Item>& items, int64_t most) {
  if (std::ssize(items) <= most) return;
  std::vector<Item> kept;
  for (int64_t index = 0; index < most; ++index)
    kept.push_back(std::move(items[index * std::ssize(items) / most]));
  items = std::move(kept);
}

/// The run's config for evaluating on this machine, which may not be the one that trained.
Config for_evaluation(Config config, const SavedModel& saved) {
  const TrainingConfig usual = default_config().training;
  config.training.device = usual.device;
  config.training.precision = usual.precision;
  config.training.threads = usual.threads;
  config.training.memory_limit.reset();
  config.training = saved.with_precision(config.training);
  config.output.sample_prompts.clear();
  if (saved.adapter && saved.base_is_named) {
    config.model.path = saved.model.source.name();
    config.model.revision = "main";
  }
  drop_training_rows(config);
  if (!is_policy_gradient(config.objective)) config.online.judge.clear();
  return config;
}

/// Refuses a model whose decoded weights would not fit, since the system might kill the export for them.
void require_room(const ModelSpec& spec, const ops::Backend& backend, bool keeps_mxfp4) {
  constexpr int64_t kMostForActivations = 1 << 30;
  const Layout layout = spec.layout();
  int64_t bytes = 0;
  for (const Parameter& each : layout.parameters()) {
    bytes +=
        keeps_mxfp4 && is_in_mxfp4(spec.formats, each.name)
            ? quantized_bytes(spec.formats.at(each.name), each.shape)
            : c10::multiply_integers(each.shape) * static_cast<int64_t>(c10::elementSize(backend.type()));
  }
  if (bytes + std::min(bytes / 4, kMostForActivations) > backend.usable_bytes())
    throw InputError("its decoded weights take {}, and {} of memory are free", format_bytes(bytes),
                     format_bytes(backend.usable_bytes()));
}

}  // namespace

std::unique_ptr<GainMeter> GainMeter::open(const SavedModel& saved, bool keeps_mxfp4) {
  const std::optional<fs::path> run = run_folder_of(expand_home(saved.source));
  if (!run) return nullptr;
  Config config = load_config(*run / run_files::kConfig);
  if (config.data.eval.empty() && config.data.eval_fraction == 0) return nullptr;
  if (reads_pipe(config)) throw InputError("its rows came from a pipe");
  if (is_policy_gradient(config.objective))
    notice("the run's judges and tools are started to measure the file; --no-measure leaves that out");
  return std::make_unique<GainMeter>(saved, *run, std::move(config), keeps_mxfp4);
}

GainMeter::GainMeter(const SavedModel& saved, const fs::path& run, Config config, bool keeps_mxfp4)
    : saved_(saved),
      run_config_(config),
      config_(for_evaluation(std::move(config), saved)),
      backend_(ops::start_single_process(config_.training)),
      inputs_(config_, Intent::evaluate) {
  require_room(saved.model.spec, backend_, keeps_mxfp4);
  if (is_policy_gradient(config_.objective) && config_.online.judge.size() == 1 &&
      inputs_.judges.is_relative())
    throw InputError("its judge only compares answers, and gives no reward to a single one");
  Dataset& data = inputs_.data;
  data.leave_out(conversations_behind(saved.source), "train with other rows in data.eval");
  config_.data.max_length = data.decided_length(config_.data);
  thin_out(data.eval, kMostRows);
  thin_out(data.eval_prompts, kMostRows);
  if (data.held_out_rows() == 0) throw InputError("none of its held-out rows is left");
  notice(fmt::format("measuring the training's gain on {}", counted(data.held_out_rows(), "held-out row")));
  evaluator_ = std::make_unique<HeldOutEvaluator>(config_, inputs_, backend_, recorded_inputs(run));
  start_ = evaluator_->evaluate_start();
  SavedModel trained = saved;
  trained.model.fit_rope(config_.data.max_length);
  trained_ = evaluator_->evaluate(SavedWeights(trained));
  is_gain_clear_ = mean_interval(gains_of(trained_)).low > 0;
}

std::vector<double> GainMeter::gains_of(const Evaluation& other) const {
  const bool samples = is_policy_gradient(config_.objective);
  std::map<uint64_t, double> by_prompt;
  for (size_t index = 0; index < start_.results.size(); ++index) {
    const auto value = [&](const Evaluation& each) {
      return member_or<double>(each.results[index], samples ? "reward" : "loss", NAN);
    };
    const double gain = (samples ? 1 : -1) * (value(other) - value(start_));
    by_prompt[inputs_.data.eval.empty() ? index : inputs_.data.eval[index].conversation_key] +=
        samples && std::isnan(gain) ? 0 : gain;
  }
  std::vector<double> gains;
  for (const auto& entry : by_prompt) gains.push_back(entry.second);
  return gains;
}

GainMeter::Kept GainMeter::measure(const fs::path& file) const {
  const SavedModel exported(file, std::nullopt, config_.data.max_length);
  const Evaluation evaluation = evaluator_->evaluate(SavedWeights(exported));
  const std::vector<double> own = gains_of(evaluation), whole = gains_of(trained_);
  const double share = mean(own) / mean(whole);
  // The interval of a ratio of means, by the delta method.
  std::vector<double> residuals;
  for (size_t index = 0; index < own.size(); ++index)
    residuals.push_back(share + (own[index] - share * whole[index]) / mean(whole));
  return {evaluation.metrics, share, mean_interval(residuals)};
}

std::string GainMeter::Kept::share_as_text() const {
  return fmt::format("{:.0f}% (95% interval: {:.0f} to {:.0f})", 100 * share, 100 * interval.low,
                     100 * interval.high);
}

std::string GainMeter::describe(const Kept& kept) const {
  const bool samples = is_policy_gradient(config_.objective);
  std::string text =
      fmt::format("{:<22}{:>10}{:>10}{:>10}\n", fmt::format("{} held-out rows", inputs_.data.held_out_rows()),
                  "start", "trained", "this file");
  for (const auto& [key, label] :
       {std::pair{samples ? "eval_reward" : "eval_loss", samples ? "reward" : "loss"},
        {"eval_rewards/margins", "reward margin"},
        {"eval_rewards/accuracies", "reward accuracy"}}) {
    if (!kept.metrics.contains(key)) continue;
    const auto value = [&](const Metrics& metrics) { return member_or<double>(metrics, key, NAN); };
    text += fmt::format("  {:<20}{:>10.4f}{:>10.4f}{:>10.4f}\n", label, value(start_.metrics),
                        value(trained_.metrics), value(kept.metrics));
  }
  if (!is_gain_clear_)
    return text + "the training shows no clear gain on these rows, so no share of one can be given\n";
  return text + fmt::format("of the training's gain, the file keeps {}\n", kept.share_as_text());
}

GainMeter::Importance GainMeter::importance() const {
  constexpr int64_t kMostTokens = 1 << 15;
  if (run_config_.privacy.hides_data() || run_config_.is_online()) return {};
  std::optional<Inputs> with_training_rows;
  try {
    Config config = config_;
    config.data = run_config_.data;
    with_training_rows.emplace(config, Intent::evaluate);
  } catch (const InputError& error) {
    notice(fmt::format("there is no importance matrix, since the training rows cannot be read: {}",
                       error.what()));
    return {};
  }
  std::vector<Example>& examples = with_training_rows->data.train;
  int64_t tokens = 1;
  for (const Example& example : examples) tokens += example.longest_text();
  thin_out(examples, divide_up(kMostTokens * std::ssize(examples), tokens));

  const ModelSpec& spec = saved_.model.spec;
  Importance sums;
  const auto observe = [&](size_t block, ProjectionId id, const at::Tensor& x, const ops::Routing* routing) {
    const at::Tensor squares = ops::widen(x).square();
    const at::Tensor own =
        routing != nullptr ? routing->one_hot(squares).t().mm(squares) : squares.sum(0, true);
    const ProjectionSpec& projection = spec.blocks[block].projections()[static_cast<size_t>(id)];
    for (const ProjectionSpec::Module& module : projection.modules) {
      at::Tensor& sum = sums[spec.blocks[block].prefix() + projection.weight_of(module)];
      sum = sum.defined() ? sum.add(own) : own;
    }
  };
  evaluator_->with_scorer(
      SavedWeights(saved_).load(backend_),
      [&](Scorer scorer) { static_cast<void>(scorer.score_all(batch_of(examples))); }, observe);

  // Only the ratios within a matrix matter. The floor gives equal weights to an expert that got no token.
  constexpr double kFloor = 1e-6;
  for (auto& [name, sum] : sums) sum = sum.div(sum.mean(1, true).clamp_min(kFloor)).add_(kFloor).cpu();
  return sums;
}

}  // namespace prefopt
