#include "objective/objective.h"

#include <ATen/ops/tensor.h>

#include <cmath>

#include "data/sampler.h"
#include "objective/tally.h"
#include "support/tensors.h"

namespace prefopt::test {
namespace {

/// One pair with a prompt of 3 tokens, answers of 4 and 5, and reference scores of -13 and -18.
struct Pair {
  explicit Pair(const ObjectiveConfig& config, const std::vector<double>& sums = {0, -12, -20})
      : examples(1) {
    examples[0].prompt.resize(3);
    examples[0].answers = {Tokens(4), Tokens(5)};
    examples[0].answers.resize(sums.size() - 1);
    examples[0].reference_logps = {-13, -18};
    examples[0].reference_logps.resize(sums.size() - 1);
    const Objective objective(config);
    const Batch batch = batch_of(examples);
    const StreamTensors stream = bare_tensors({.score_prompt = objective.scores_prompt()}, batch, at::kCPU,
                                              1.0 / static_cast<double>(objective.divisor(batch)));
    const auto result = objective.differentiate(at::tensor(sums).unsqueeze(0), stream);
    Tally tally(at::kCPU);
    tally.add(result.losses, stream.weights);
    metrics = tally.take(1);
    gradient = result.d_scores[0];
  }
  [[nodiscard]] bool has(const std::string& name, double value) const {
    return std::abs(metrics.at(name).get<double>() - value) < 1e-6;
  }

  std::vector<Example> examples;
  Json metrics;
  at::Tensor gradient;
};

TEST_CASE("DPO has the formula's value, rewards and gradient") {
  const Pair pair({"dpo", {}, 0, 0.1, {}});
  CHECK(pair.has("loss", 0.554355));
  CHECK(pair.has("rewards/chosen", 0.1));
  CHECK(pair.has("rewards/margins", 0.3));
  const double slope = 0.1 / (1 + std::exp(0.3));
  CHECK(error_of(pair.gradient, at::tensor({0.0, -slope, slope})) < 1e-12);
  CHECK(Pair({"dpo", {}, 0.1, 0.1, {}}).has("loss", 0.584355));
  CHECK(Pair({"dpo", 0.5, 0, 0.1, {}}).has("loss", std::log1p(std::exp(-1.5))));
}

TEST_CASE("an accuracy counts strict wins") {
  const Pair tie({"dpo", {}, 0, 0.1, {}}, {0, -13, -18});
  CHECK(tie.has("loss", std::log(2)));
  CHECK(tie.has("rewards/accuracies", 0));
  CHECK(tie.has("preference_accuracy", 1));
}

TEST_CASE("ORPO has the formula's value, with the prompt in its NLL by default") {
  const Pair pair({"orpo", {}, 0, 0.1, false});
  CHECK(pair.has("loss", 3.030460));
  CHECK(pair.has("log_odds_ratio", -std::log1p(std::exp(-1.032584))));
  CHECK(pair.has("rewards/rejected", -0.4));
  CHECK(Pair({"orpo", {}, 0.1, 0.1, false}).has("loss", 3.030460 + 0.01 * 1.032584));
  CHECK(Pair({"orpo", {}, 0, 0.1, {}}, {-3, -12, -20}).has("nll_loss", 15.0 / 6));
}

TEST_CASE("SFT divides by the scored tokens") {
  CHECK(Pair({"sft", {}, 0, 0.1, {}}, {0, -12}).has("loss", 3));
  CHECK(Pair({"sft", {}, 0, 0.1, true}, {-3, -12}).has("loss", 15.0 / 6));
}

TEST_CASE("sure and hopeless answers give finite losses") {
  const Pair pair({GENERATE("dpo", "orpo"), {}, 0.1, 0.1, {}}, {0, GENERATE(0.0, -1e5), GENERATE(0.0, -1e5)});
  CHECK(std::isfinite(pair.metrics["loss"].get<double>()));
  CHECK(pair.gradient.isfinite().all().item<bool>());
}

}  // namespace
}  // namespace prefopt::test
