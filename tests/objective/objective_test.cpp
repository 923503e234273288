#include "objective/objective.h"

#include <ATen/ops/tensor.h>

#include <cmath>

#include "batch/sampler.h"
#include "config/config_file.h"
#include "objective/metric_sums.h"
#include "support/tensors.h"

namespace prefopt::test {
namespace {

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
    const auto result = objective.differentiate(at::tensor(sums).unsqueeze(0), stream);
    MetricSums totals(at::kCPU);
    totals.add(result.losses, stream.weights);
    metrics = totals.take(1);
    gradient = result.d_scores[0];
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
  const Pair pair(fmt::format("algo: {}", GENERATE("dpo", "orpo", "robust", "hinge", "ipo", "dpo_norm",
                                                   "simpo", "cpo", "apo_zero", "apo_down")),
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

}  // namespace
}  // namespace prefopt::test
