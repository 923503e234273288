#include "train/objective/objective.h"

#include <ATen/ops/tensor.h>

#include <cmath>

#include "config/options/config_file.h"
#include "data/batch/sampler.h"
#include "support/tensors.h"
#include "train/objective/metric_sums.h"

namespace prefopt::test {
namespace {

/// The losses of a table of sums, and the gradient of that table.
std::pair<Losses, at::Tensor> differentiate(const Objective& objective, const at::Tensor& sums,
                                            const StreamTensors& stream) {
  Losses losses = objective.loss_of_sums(sums.requires_grad_(), stream);
  losses.loss.backward(stream.weights);
  return {losses, sums.grad()};
}

/// One pair with a prompt of 3 tokens, answers of 4 and 5, and reference scores of -13 and -18.
struct Pair {
  explicit Pair(const std::string& settings, const std::vector<double>& sums = {0, -12, -20}) {
    const ObjectiveConfig config =
        load_config(
            Scratch().write("job.yaml", "model.path: m\ndata.train: d\nobjective: {" + settings + "}"))
            .objective;
    std::vector<Encoded> tokens{{Tokens(3), {Tokens(4), Tokens(5)}}};
    tokens[0].answers.resize(sums.size() - 1);
    std::vector<Example> examples = examples_of(tokens);
    examples[0].reference_logps = {-13, -18};
    examples[0].reference_logps.resize(sums.size() - 1);
    const Objective objective(config);
    const Batch batch = batch_of(examples);
    const StreamTensors stream =
        unpadded_tensors({.score_prompt = objective.scores_prompt()}, batch, at::kCPU,
                         1.0 / static_cast<double>(objective.divisor(batch)));
    const auto [losses, d_sums] = differentiate(objective, at::tensor(sums).unsqueeze(0), stream);
    MetricSums totals(at::kCPU);
    totals.add(losses, stream.weights);
    metrics = totals.take();
    gradient = d_sums[0];
  }
  [[nodiscard]] bool has(const std::string& name, double value) const {
    return std::abs(metrics.at(name).get<double>() - value) < 1e-6;
  }

  Json metrics;
  at::Tensor gradient;
};

TEST_CASE("DPO has the formula's value, rewards and gradient") {
  const Pair pair("algo: dpo");
  CHECK(pair.has("loss", 0.554355));
  CHECK(pair.has("rewards/chosen", 0.1));
  CHECK(pair.has("rewards/margins", 0.3));
  const double slope = 0.1 / (1 + std::exp(0.3));
  CHECK(error_of(pair.gradient, at::tensor({0.0, -slope, slope})) < 1e-12);
  CHECK(Pair("algo: dpo, label_smoothing: 0.1").has("loss", 0.584355));
  CHECK(Pair("algo: dpo, beta: 0.5").has("loss", std::log1p(std::exp(-1.5))));
}

TEST_CASE("an accuracy counts strict wins") {
  const Pair tie("algo: dpo", {0, -13, -18});
  CHECK(tie.has("loss", std::log(2)));
  CHECK(tie.has("rewards/accuracies", 0));
  CHECK(tie.has("preference_accuracy", 1));
}

TEST_CASE("ORPO has the formula's value, with the prompt in its NLL by default") {
  const Pair pair("algo: orpo, prompt_loss: false");
  CHECK(pair.has("loss", 3.030460));
  CHECK(pair.has("log_odds_ratio", -std::log1p(std::exp(-1.032584))));
  CHECK(pair.has("rewards/rejected", -0.4));
  CHECK(Pair("algo: orpo, label_smoothing: 0.1, prompt_loss: false").has("loss", 3.030460 + 0.01 * 1.032584));
  CHECK(Pair("algo: orpo", {-3, -12, -20}).has("nll_loss", 15.0 / 6));
}

TEST_CASE("SFT divides by the scored tokens") {
  CHECK(Pair("algo: sft", {0, -12}).has("loss", 3));
  CHECK(Pair("algo: sft, prompt_loss: true", {-3, -12}).has("loss", 15.0 / 6));
}

TEST_CASE("sure and hopeless answers give finite losses") {
  const Pair pair(
      fmt::format("algo: {}", GENERATE("dpo", "orpo", "robust", "hinge", "ipo", "dpo_norm", "simpo", "cpo",
                                       "apo_zero", "apo_down", "nca_pair", "bco_pair", "sppo_hard",
                                       "discopop", "listwise", "reward", "exo_pair, label_smoothing: 0.001")),
      {0, GENERATE(0.0, -1e5), GENERATE(0.0, -1e5)});
  CHECK(std::isfinite(pair.metrics["loss"].get<double>()));
  CHECK(pair.gradient.isfinite().all().item<bool>());
}

TEST_CASE("each objective has its formula's value") {
  const auto [settings, loss, chosen_reward] = GENERATE(
      table<std::string, double, double>({{"algo: robust, label_smoothing: 0.1", 0.516855, 0.1},
                                          {"algo: hinge", 0.7, 0.1},
                                          {"algo: hinge, beta: 1", 0, 1},
                                          {"algo: ipo", 18.9225, 0.1},
                                          {"algo: dpo_norm", 0.038041, 5},
                                          {"algo: simpo", 0.201413, -6},
                                          {"algo: simpo, simpo_gamma: 2", std::log(2), -6},
                                          {"algo: cpo", std::log1p(std::exp(-0.8)) + 3, -1.2},
                                          {"algo: apo_zero", 0.925187, 0.1},
                                          {"algo: apo_down", 0.950537, 0.1},
                                          {"sft_weight: 0.5", 0.554355 + 0.5 * 3, 0.1},
                                          {"sft_weight: 1, prompt_loss: true", 0.554355 + 12.0 / 6, 0.1}}));
  const Pair pair(settings);
  CAPTURE(settings, pair.metrics.dump());
  CHECK(pair.has("loss", loss));
  CHECK(pair.has("rewards/chosen", chosen_reward));
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double logistic(double x) { return -std::log(sigmoid(x)); }

TEST_CASE("the further pairwise losses and the reward model's have their formulas' values") {
  // The rewards are 0.1 and -0.2, and a reward model's scores are the sums themselves.
  const double win = sigmoid(0.3);
  CHECK(Pair("algo: exo_pair, label_smoothing: 0.1")
            .has("loss", win * std::log(win / 0.9) + (1 - win) * std::log((1 - win) / 0.1)));
  CHECK(Pair("algo: bco_pair").has("loss", logistic(0.1) + logistic(0.2)));
  CHECK(Pair("algo: nca_pair").has("loss", logistic(0.1) + (logistic(-0.1) + logistic(0.2)) / 2));
  CHECK(Pair("algo: sppo_hard").has("loss", 16 + 9));
  CHECK(Pair("algo: discopop").has("loss", (1 - sigmoid(6)) * logistic(0.3) + sigmoid(6) * std::exp(-0.3)));
  CHECK(Pair("algo: listwise").has("loss", logistic(0.3)));
  CHECK(Pair("algo: reward, center_rewards: 0.01", {0, 0.5, 1.5}).has("loss", logistic(-1) + 0.04));
}

/// Examples whose answers have these labels and log-ratios to the reference, evaluated as one step.
struct Step {
  struct Row {
    std::vector<double> labels;
    std::vector<double> ratios;
    RowFacts facts{};
  };

  Step(const std::string& settings, const std::vector<Row>& rows, double baseline = 0) {
    const Objective objective(
        load_config(
            Scratch().write("job.yaml", "model.path: m\ndata.train: d\nobjective: {" + settings + "}"))
            .objective);
    std::vector<Encoded> tokens;
    for (const auto& [labels, ratios, facts] : rows) {
      Encoded& example = tokens.emplace_back(
          Encoded{.prompt = {static_cast<Token>(tokens.size())}, .answers = {}, .facts = facts});
      for (const double label : labels) {
        example.answers.push_back({static_cast<Token>(example.answers.size())});
        example.marks.push_back({.label = label});
      }
    }
    std::vector<Example> examples = examples_of(tokens);
    const Batch batch = batch_of(examples);
    for (Example& example : examples) example.baseline = baseline;
    // Padding must change nothing.
    Shape shape = Collator().measure(batch);
    ++shape.examples;
    ++shape.answers;
    StreamTensors stream(shape, at::kCPU);
    stream.fill(Collator().collate(batch), 1.0 / static_cast<double>(rows.size()));
    const at::Tensor scores = stream.counts.new_zeros(stream.counts.sizes());
    for (int64_t index = 0; const Row& row : rows)
      std::ranges::copy(row.ratios, scores[index++].data_ptr<double>() + 1);
    const auto [losses, d_sums] = differentiate(objective, scores, stream);
    CHECK(d_sums.isfinite().all().item<bool>());
    MetricSums totals(at::kCPU);
    totals.add(losses, stream.weights);
    metrics = totals.take();
  }
  [[nodiscard]] bool has(const std::string& name, double value) const {
    return std::abs(metrics.at(name).get<double>() - value) < 1e-12;
  }

  Json metrics;
};

TEST_CASE("a pairwise loss on a list is the mean over its untied pairs, and the list is one row") {
  const Step step("algo: dpo, beta: 1", {{{3, 2, 2, 1}, {1, 2, -1, 0}}, {{1, 0}, {0.5, 0}}});
  CHECK(step.has(
      "loss",
      ((logistic(-1) + logistic(2) + logistic(1) + logistic(2) + logistic(-1)) / 5 + logistic(0.5)) / 2));
  CHECK(step.has("rewards/accuracies", (0.6 + 1) / 2));
}

TEST_CASE("the listwise loss is Plackett-Luce's, with only strictly worse answers as rivals") {
  const auto term = [](double own, double rivals) { return std::log(std::exp(own) + rivals) - own; };
  CHECK(Step("algo: listwise, beta: 1", {{{3, 2, 1}, {1, 2, -1}}})
            .has("loss", term(1, std::exp(2) + std::exp(-1)) + term(2, std::exp(-1))));
  CHECK(Step("algo: listwise, beta: 1", {{{2, 2, 1}, {1, 2, -1}}})
            .has("loss", term(1, std::exp(-1)) + term(2, std::exp(-1))));
}

TEST_CASE("a row's weight multiplies its loss, and its margin raises the bar") {
  const Step step("algo: dpo, beta: 1",
                  {{{1, 0}, {1, 0}, {.weight = 3, .margin = 0.25}}, {{1, 0}, {2, 0}, {.weight = 0}}});
  CHECK(step.has("loss", 3 * logistic(0.75) / 2));
  CHECK(step.has("rewards/margins", 1.5));
}

TEST_CASE("KTO has its formula's value, and each kind of thumb its own mean reward") {
  const std::vector<Step::Row> thumbs{{{1}, {4}}, {{0}, {-2}}, {{0}, {6}}};
  const Step step("algo: kto, desirable_weight: 2, undesirable_weight: 0.5", thumbs, 1);
  CHECK(
      step.has("loss", (2 * (1 - sigmoid(0.3)) + 0.5 * (1 - sigmoid(0.3)) + 0.5 * (1 - sigmoid(-0.5))) / 3));
  CHECK(step.has("rewards/chosen", 0.4));
  CHECK(step.has("rewards/rejected", 0.2));
  CHECK(step.has("label_accuracy", 2.0 / 3));
  CHECK(step.has("kl", 1));
  CHECK_FALSE(Step("algo: apo_zero_unpaired", {thumbs[0]}).metrics.contains("rewards/rejected"));
}

}  // namespace
}  // namespace prefopt::test
