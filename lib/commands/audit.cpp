#include "commands/audit.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "base/quantities.h"
#include "base/text/unicode.h"
#include "commands/kept_rows.h"
#include "config/options/config_file.h"
#include "report/metrics/evaluation.h"
#include "report/run_files.h"
#include "run/checkpoint/same_inputs.h"
#include "run/folder/recorded.h"
#include "run/plan/remedies.h"
#include "run/run_settings.h"
#include "train/audit/leave_one_out.h"
#include "train/audit/row_gradients.h"

namespace prefopt {

namespace {

constexpr int64_t kLeastRows = 20;

/// The run with a small adapter in place of what it trains, since only that adapter's gradients are taken.
Config with_probe(Config config) {
  constexpr int64_t kProbeRank = 4;
  config.lora = default_config().lora;
  config.lora.rank = config.model.adapter ? 0 : kProbeRank;
  config.model.reference.reset();
  config.training.compile_model = false;
  config.training.padding = Padding::none;
  config.output.sample_prompts.clear();
  return config;
}

/// The width of the sketches. Few rows get wide ones, since the regression then costs by the rows.
int64_t sketch_width(int64_t rows) {
  constexpr int64_t kFewRows = 4096, kWide = 32768, kMostElements = int64_t{1} << 28, kNarrowest = 256;
  if (rows * kNarrowest > 2 * kMostElements)
    throw InputError(
        "an audit takes at most {} rows; audit a part at a time with data.where, or a source's `fraction`",
        2 * kMostElements / kNarrowest);
  return rows <= kFewRows ? kWide : std::clamp(kMostElements / rows, kNarrowest, kFewRows / 2);
}

/// The sketches of the training examples' gradients, and then of the held-out ones'.
at::Tensor take_gradients(const Config& config, Inputs& inputs, std::span<Example> examples) {
  constexpr int64_t kMostSlots = 64, kSlotBytes = int64_t{1} << 28;
  const int64_t width = sketch_width(std::ssize(examples));
  const ops::Backend backend = ops::start_single_process(config.training);
  Hardware hardware = hardware_of(backend, 1, 1);
  hardware.has_own_memory = false;  // An audit never offloads.
  const Workload workload(config, inputs, effective_batch_size(config.training, 1));
  const MemoryPlan plan(config, workload, hardware);
  if (!plan.fits()) throw InputError("{}", describe_shortage(config, workload, hardware));
  const InputWeights files(config, inputs);
  LoadedModel model = load_model(files.starting_model(inputs), {backend, Parameters::Use::trained});
  Collator collator = make_collator(config, inputs.model.spec, plan.batch, Objective(config.objective));
  collator.score_prompt = false;
  const int64_t slots = workload.keeps_units_apart
                            ? std::clamp<int64_t>(kSlotBytes / 4 / workload.adapter_size, 1, kMostSlots)
                            : 1;
  return sketch_gradients(model, plan.memory_options, collator, examples, slots, width);
}

/// One training example with its findings.
struct Suspect {
  Example* example;
  double score;
  double harm;  ///< NaN without held-out rows
};

/// Scores every training example, and returns the worst of each row, the worst first.
std::vector<Suspect> find_suspects(Dataset& data, const at::Tensor& sketches, bool are_thumbs) {
  const int64_t count = std::ssize(data.train);
  std::vector<float> signs;
  for (const auto* side : {&data.train, &data.eval}) {
    for (const Example& example : *side)
      signs.push_back(are_thumbs && example.answers[0].label <= 0 ? -1 : 1);
  }
  const at::Tensor labels = at::tensor(signs);
  // Thumbs are told apart from each other, so what all of them share does not count.
  if (are_thumbs) {
    sketches.sub_(sketches.narrow(0, 0, count).mean(0));
    labels.sub_(labels.narrow(0, 0, count).mean());
  }
  const LeaveOneOut fit(sketches.narrow(0, 0, count), labels.narrow(0, 0, count));
  const at::Tensor harms = data.eval.empty() ? at::full({count}, NAN)
                                             : fit.harm_to(sketches.slice(0, count), labels.slice(0, count));
  const at::Tensor scores = fit.predictions.div(fit.predictions.square().mean().sqrt().clamp_min(1e-30));
  std::vector<Suspect> suspects;
  for (int64_t index = 0; index < count; ++index) {
    const Suspect own{&data.train[index], -signs[index] * scores.data_ptr<float>()[index],
                      harms.data_ptr<float>()[index]};
    if (suspects.empty() || suspects.back().example->row != own.example->row) suspects.push_back(own);
    if (own.score > suspects.back().score) suspects.back() = own;
  }
  std::ranges::stable_sort(suspects, std::greater(), &Suspect::score);
  return suspects;
}

std::string shortened_for_terminal(std::string_view text, bool keeps_end) {
  constexpr size_t kMostBytes = 300;
  text = trim(text);
  const std::string shown = text.size() <= kMostBytes ? std::string(text)
                            : keeps_end ? "[…] " + to_utf8(text.substr(text.size() - kMostBytes))
                                        : to_utf8(text.substr(0, kMostBytes)) + " […]";
  return printable(replace_all(shown, "\n", " "));
}

void print_suspect(const Suspect& suspect, const Tokenizer& tokenizer, bool are_thumbs, std::ostream& out) {
  const Example& example = *suspect.example;
  out << fmt::format("row {}, score {:.2f}{}\n  {:<10}{}\n", example.row, suspect.score,
                     suspect.harm > 0 ? ", and it harms the held-out rows" : "", "prompt",
                     shortened_for_terminal(tokenizer.decode(example.prompt), true));
  const auto answers = example.whole_answers();
  for (size_t index = 0; const auto& parts : answers) {
    const std::string name = are_thumbs              ? (parts[0].label > 0 ? "up" : "down")
                             : example.facts.is_list ? fmt::format("score {:.3g}", parts[0].label)
                             : index++ == 0          ? "chosen"
                                                     : "rejected";
    out << fmt::format("  {:<9} {}\n", name, shortened_for_terminal(tokenizer.decode(parts.back()), false));
  }
}

/// Names the rows that harm the held-out rows most. Empty if none does.
std::string describe_harm(std::vector<Suspect> suspects) {
  std::erase_if(suspects, [](const Suspect& each) { return !(each.harm > 0); });
  std::ranges::stable_sort(suspects, std::greater(), &Suspect::harm);
  std::vector<int64_t> rows;
  for (const Suspect& suspect : suspects) rows.push_back(suspect.example->row);
  return rows.empty() ? "" : fmt::format("\nThese harm the held-out rows most: {}", list_first_rows(rows));
}

/// Says how far the list can be trusted.
std::string describe_agreement(std::span<const Suspect> suspects, bool has_labels) {
  if (!has_labels) return "These rows have no labels, so the list has those that are least like the others.";
  const int64_t rows = std::ssize(suspects);
  const int64_t doubted = std::ranges::count_if(suspects, [](const Suspect& each) { return each.score > 0; });
  const double share = ratio(rows - doubted, rows);
  const bool is_chance = share < 0.5 + 1 / std::sqrt(rows);
  return fmt::format("The other rows predict a row's label in {} of {}. {}", percent(share),
                     counted(rows, "row"),
                     is_chance ? "That is not clearly above chance, so this list says little."
                               : "A score above 0 means that they predict the opposite, which also happens "
                                 "to hard rows, so read a row before you drop it.");
}

}  // namespace

void audit(Config config, const AuditRequest& request, std::ostream& out) {
  constexpr int64_t kShownRows = 20;
  if (config.privacy.is_enabled())
    throw InputError(
        "an audit names rows and quotes them, which ε does not cover, so it refuses a private run; audit "
        "public rows");
  if (has_teacher(config.objective))
    throw InputError(
        "distillation has no labels to audit; to audit the rows' answers, use a config for SFT that has no "
        "teacher");
  if (config.is_online())
    throw InputError(
        "this run's rows are prompts, which have no labels to audit; read its rollouts or rounds");
  config = with_probe(std::move(config));
  std::optional<KeptRowsFile> kept;
  if (request.write) kept.emplace(*request.write, config);
  Inputs inputs(config, Intent::start, kept ? kept->archive() : nullptr);
  Dataset& data = inputs.data;
  if (std::ssize(data.train) < kLeastRows)
    throw InputError(
        "an audit compares rows with each other, and needs at least {} for that; read these {} by hand",
        kLeastRows, data.train.size());
  notice(data.describe());
  if (const fs::path run = expand_home(config.output.dir);
      is_run_folder(run) && !first_changed(recorded_inputs(run), describe_inputs(inputs)).empty())
    warn(
        fmt::format("the rows or the model differ from those that {} was trained with, and this audits them "
                    "as they are now",
                    config.output.dir));
  config.data.max_length = data.decided_length(config.data);
  std::vector<Example> examples = data.train;
  examples.insert(examples.end(), data.eval.begin(), data.eval.end());
  const bool are_thumbs = find_algorithm(config.objective.algo).needs == Needs::thumbs;
  const std::vector<Suspect> suspects =
      find_suspects(data, take_gradients(config, inputs, examples), are_thumbs);

  const int64_t shown =
      std::min(request.top.value_or(request.json ? std::ssize(suspects) : kShownRows), std::ssize(suspects));
  for (const Suspect& suspect : std::span(suspects).first(shown)) {
    Json findings{{"score", suspect.score}, {"harm", suspect.harm}};
    if (are_thumbs) findings["label"] = suspect.example->answers[0].label > 0;
    request.json
        ? static_cast<void>(out << list_pairs({&suspect.example, 1}, {&findings, 1}, inputs.tokenizer))
        : print_suspect(suspect, inputs.tokenizer, are_thumbs, out);
  }
  const std::string agreement =
      describe_agreement(suspects, !is_sft(config.objective)) + describe_harm(suspects);
  request.json ? notice(agreement) : static_cast<void>(out << '\n' << agreement << '\n');
  if (!kept) return;
  std::set<int64_t> dropped;
  for (const Suspect& suspect :
       std::span(suspects).first(std::llround(request.drop * static_cast<double>(suspects.size()))))
    dropped.insert(suspect.example->row);
  kept->write(data, dropped);
}

}  // namespace prefopt
