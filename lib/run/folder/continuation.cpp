#include "run/folder/continuation.h"

#include <fmt/ranges.h>

#include "base/text/shell.h"
#include "config/limits.h"
#include "config/objectives.h"
#include "config/options/options.h"
#include "data/hub/snapshot.h"
#include "report/run_files.h"

namespace prefopt {
namespace {

/// The override for the steps or epochs that the finished run lacks. Empty if it lacks none.
std::string remaining_length(const TrainingConfig& done, const TrainingConfig& wanted, const Json& summary) {
  if (wanted.max_steps) {
    const int64_t steps = *wanted.max_steps - member_or<int64_t>(summary, "steps", 0);
    return steps > 0 ? fmt::format("training.max_steps={}", steps) : "";
  }
  const double epochs =
      wanted.epochs -
      (done.max_steps ? member_or<double>(member(summary, "final_metrics"), "epoch", 0) : done.epochs);
  return epochs > 0 ? fmt::format("training.epochs={:.6g}", epochs) : "";
}

/// Names the starting model for `model.reference`. That takes no revision, so a pinned model is a cache path.
std::string starting_model(const ModelConfig& model, const Json& summary) {
  if (model.revision == "main") return model.path;
  return repository_cache(HubSettings::from_environment(), model.path) / "snapshots" /
         member_or<std::string>(member(summary, "versions"), "model_commit", "");
}

}  // namespace

std::string command_to_train_further(const fs::path& folder, const Config& wanted,
                                     std::span<const Difference> differences, const Json& summary) {
  const bool is_only_longer = std::ranges::all_of(differences, [](const Difference& each) {
    return each.key == "training.epochs" || each.key == "training.max_steps";
  });
  const Config done = load_config(folder / run_files::kConfig);
  const std::string length = remaining_length(done.training, wanted.training, summary);
  if (!is_only_longer || length.empty() || done.is_online()) return "";

  std::vector<std::string> words{"prefopt", "train", folder / run_files::kConfig, length};
  const auto reset = [&](const std::string& key) {
    const Option& option = find_option(key);
    if (option.write(done) != option.default_value) words.push_back(key + "=" + option.default_value);
  };
  if (!wanted.training.max_steps) reset("training.max_steps");
  reset("output.overwrite");
  // The same seed would repeat the trained batches, but a new one would change any split or sample.
  const auto is_sampled = [](const Source& source) { return source.rows || source.fraction; };
  const bool may_reseed = done.data.shuffle && done.data.eval_fraction == 0 &&
                          std::ranges::none_of(done.data.train, is_sampled) &&
                          std::ranges::none_of(done.data.eval, is_sampled);
  if (may_reseed) words.push_back(fmt::format("training.seed={}", done.training.seed % kLargestCount + 1));
  if (done.trains_adapter()) {
    words.push_back("model.adapter=" + (folder / run_files::kAdapter).string());
    for (const char* key : {"lora.rank", "lora.alpha", "lora.targets", "lora.rslora"}) reset(key);
  } else {
    words.push_back("model.path=" + (folder / run_files::kModel).string());
    for (const char* key : {"model.revision", "model.random_weights"}) reset(key);
  }
  const bool has_reference = find_algorithm(done.objective.algo).has_reference;
  const bool lacks_folder =
      has_reference && !done.model.reference && (done.model.adapter || done.model.random_weights);
  if (has_reference && !done.model.reference && !lacks_folder)
    words.push_back("model.reference=" + starting_model(done.model, summary));
  if (done.model.teaches_itself()) {
    // `self` would now be the trained model.
    if (done.model.adapter || done.model.random_weights) return "";
    words.push_back("model.teacher=" + starting_model(done.model, summary));
    if (done.model.quantization)
      words.push_back(fmt::format("model.teacher_quantization={}", *done.model.quantization));
  }
  words.push_back(fmt::format("output.dir={}-further", (folder / "").parent_path().string()));
  std::ranges::transform(words, words.begin(), shell_quote);
  return fmt::format(
      "This trains its result further{}, with a new schedule and optimizer state, and the rows {}: {}",
      lacks_folder    ? ", against itself unless model.reference names the model that it started as"
      : has_reference ? " against the same reference"
                      : "",
      may_reseed ? "in a new order" : "from the first step's again", fmt::join(words, " "));
}

}  // namespace prefopt
