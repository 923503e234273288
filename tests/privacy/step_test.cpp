// The private step, through the real loop. With SGD at a rate of 1, a step's update is its gradient.
// scripts/dev/plant-faults shows that these tests notice the usual mistakes.

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "base/random.h"
#include "config/objectives.h"
#include "config/options/config_file.h"
#include "run/train.h"
#include "support/job.h"
#include "support/tiny_model.h"

namespace prefopt::test {
namespace {

constexpr const char* kAdapter = "tests/fixtures/peft-adapter";
Strings lora() { return {std::string("model.adapter=") + kAdapter, "lora.dropout=0.3"}; }

Strings privately(double clip_norm, double noise, size_t batch) {
  return {"privacy.dp_enabled=true", "privacy.insecure_seed=1",
          fmt::format("privacy.noise_multiplier={}", noise),
          fmt::format("privacy.per_sample_max_grad_norm={}", clip_norm),
          fmt::format("training.effective_batch_size={}", batch)};
}

std::vector<Json> own_rows(size_t count) {
  std::vector<Json> rows = json_lines(contents(kOwnRows));
  rows.resize(count);
  return rows;
}

struct Trained {
  Trained(std::span<const Json> rows, const Strings& settings) {
    std::string text;
    for (const Json& row : rows) text += row.dump() + "\n";
    const Config config = load_config(
        kTinyConfig,
        Strings{"output.dir=" + job.folder.string(), "data.train=" + job.scratch.write("rows.jsonl", text),
                "data.eval=null", "training.optimizer=sgd", "training.learning_rate=1",
                "training.lr_scheduler=constant", "training.max_steps=1"} +
            settings);
    Group alone;
    train(config, alone);
    gradient = at::tensor(weights_in(config.model.adapter.value_or(config.model.path))).to(at::kDouble) -
               at::tensor(job.weights());
  }

  Job job;
  at::Tensor gradient;  ///< summed over the steps
};

/// Of some rows' summed loss, from ordinary runs of one row each.
at::Tensor gradient_of(std::span<const Json> rows, const Strings& settings) {
  at::Tensor sum;
  for (const Json& row : rows) {
    const at::Tensor one = Trained({&row, 1}, settings + Strings{"training.max_grad_norm=0"}).gradient;
    sum = sum.defined() ? sum + one : one;
  }
  return sum;
}

double norm_of(const at::Tensor& values) { return values.norm().item<double>(); }
double distance(const at::Tensor& actual, const at::Tensor& expected) {
  return norm_of(actual - expected) / norm_of(expected);
}

/// Checks a run without noise against clipping each unit, of `unit_sizes` rows, by itself.
void check_clipping(const std::vector<Json>& rows, const std::vector<size_t>& unit_sizes,
                    const Strings& settings, const std::vector<Strings>& cuts) {
  std::vector<at::Tensor> gradients;
  std::vector<double> norms;
  for (size_t first = 0; const size_t size : unit_sizes) {
    norms.push_back(
        norm_of(gradients.emplace_back(gradient_of(std::span(rows).subspan(first, size), settings))));
    first += size;
  }
  const double bound =
      (std::ranges::min(norms) + std::ranges::max(norms)) / 2;  // so that only some are clipped
  at::Tensor expected = at::zeros_like(gradients[0]);
  for (const at::Tensor& gradient : gradients)
    expected += gradient * std::min(1.0, bound / norm_of(gradient));
  expected /= static_cast<double>(gradients.size());
  for (const Strings& cut : cuts) {
    CAPTURE(settings, cut);
    CHECK(distance(Trained(rows, settings + privately(bound, 0, gradients.size()) + cut).gradient, expected) <
          1e-4);
  }
}

TEST_CASE("without noise, every objective's update is that of clipping pair by pair",
          "[private step][slow]") {
  const Job rewarding;
  rewarding.complete({"objective.algo=reward", "training.max_steps=1", "data.eval=null"});
  for (const Algorithm& algorithm : kAlgorithms) {
    if (algorithm.algo == Algo::kto || algorithm.is_policy_gradient) continue;  // These are refused.
    if (algorithm.has_teacher) continue;  // It needs a whole run, so distillation_test.cpp checks it.
    Strings settings{fmt::format("objective.algo={}", algorithm.algo)};
    if (algorithm.algo == Algo::exo_pair) settings.emplace_back("objective.label_smoothing=0.01");
    std::vector<Json> rows = own_rows(3);
    for (bool is_good = true; Json& row : rows) {
      if (algorithm.needs == Needs::thumbs)
        row = {{"prompt", row["prompt"]},
               {"completion", row["chosen"]},
               {"label", std::exchange(is_good, !is_good)}};
    }
    if (algorithm.algo == Algo::reward)
      settings.push_back("model.path=" + rewarding.folder.string() + "/model");
    check_clipping(rows, {1, 1, 1}, settings, {{}});
  }
  for (const char* algo : {"objective.algo=dpo", "objective.algo=orpo", "objective.algo=sft"}) {
    check_clipping(own_rows(5), {1, 1, 1, 1, 1}, lora() + Strings{algo},
                   {{},
                    {"training.batch_size=2"},
                    {"training.share_prefix=false", "training.fused_kernels=false"},
                    {"training.gradient_checkpointing=true"}});
  }
}

TEST_CASE("a user's rows are clipped together, once, however many micro-batches they span",
          "[private step][slow]") {
  std::vector<Json> rows = own_rows(8);
  // The first user's id, as files spell it.
  const Json users{17, "１７", 17.0, " 17", "b", "c", "c", "d"};
  for (size_t row = 0; row < rows.size(); ++row) rows[row]["user"] = users[row];
  const Strings by_user{"privacy.unit_column=user"};
  check_clipping(rows, {4, 1, 2, 1}, GENERATE(Strings{}, lora()),
                 {by_user, by_user + Strings{"training.batch_size=3"},
                  by_user + Strings{"training.micro_batch_tokens=1"}});
}

TEST_CASE("with a huge clipping norm and no noise, it is plain training", "[private step]") {
  const Strings common =
      GENERATE(Strings{}, lora()) + Strings{"training.max_steps=3", "training.learning_rate=0.05"};
  const Trained plain(own_rows(6),
                      common + Strings{"training.effective_batch_size=6", "training.max_grad_norm=0"});
  CHECK(distance(Trained(own_rows(6), common + privately(1e9, 0, 6)).gradient, plain.gradient) < 1e-3);
}

TEST_CASE("adding one unit moves the sum by at most the clipping norm", "[private step][slow]") {
  // This token's embedding is zero, and the first norm divides it by zero.
  constexpr int kPoison = 508;
  const Scratch scratch;
  const std::string folder =
      scratch.copy_model("model", {{"tie_word_embeddings", false}, {"rms_norm_eps", 1e-60}});
  Parameters weights(parse_model_spec(read_json_object(fs::path(folder) / "config.json")).layout());
  weights.randomize(0.1, 1);
  weights.weight(kEmbedding).value[kPoison].zero_();
  save_weights(
      weights.layout(), [&](const Parameter& each) { return weights.master(each); }, Weights::model, kFloat32,
      folder);

  const auto row = [](const char* user, int first, size_t length) {
    return Json{{"user", user},
                {"prompt_ids", {5, first}},
                {"chosen_ids", std::vector(length, first + 1 - 2 * (first / kPoison))},
                {"rejected_ids", {9, 10}}};
  };
  constexpr double kBound = 0.01;
  const Strings settings =
      GENERATE(Strings{}, lora()) + Strings{GENERATE("objective.algo=dpo", "objective.algo=sft"),
                                            "model.path=" + folder, "privacy.unit_column=user",
                                            "training.learning_rate=100"};
  const auto sum_of = [&](const std::vector<Json>& rows, size_t units) {
    return Trained(rows, settings + privately(kBound, 0, units)).gradient *
           (static_cast<double>(units) / 100);
  };
  const std::vector<Json> others{row("a", 20, 3), row("b", 30, 5), row("c", 40, 2)};
  const at::Tensor without = sum_of(others, 3);
  CHECK(norm_of(without) > kBound);
  const Json dropped{
      {"user", "x"}, {"prompt_ids", {5}}, {"chosen_ids", Json::array()}, {"rejected_ids", Json::array()}};
  for (const auto& [unit, expected] :
       std::vector<std::pair<std::vector<Json>, double>>{{{row("x", 50, 900)}, kBound},
                                                         {std::vector(40, row("x", 60, 30)), kBound},
                                                         {{row("x", kPoison, 4), row("x", 70, 4)}, 0},
                                                         {{dropped}, 0}}) {
    std::vector<Json> rows = others;
    rows.insert(rows.begin() + 1, unit.begin(), unit.end());
    CAPTURE(settings, unit.size(), expected);
    CHECK(std::abs(norm_of(sum_of(rows, 4) - without) - expected) < 1e-4 * kBound);
  }
}

TEST_CASE("the micro-batch changes neither ε nor the update, and the noise has the deviation σC/B",
          "[private step][slow]") {
  const Strings common = GENERATE(Strings{}, lora());
  const std::vector<Json> rows = own_rows(112);
  const auto cut = [&](double noise, int pairs) {
    return common + privately(0.5, noise, 64) +
           Strings{fmt::format("training.batch_size={}", pairs),
                   fmt::format("training.gradient_accumulation_steps={}", 64 / pairs)};
  };
  const Trained quiet(rows, cut(0, 8)), first(rows, cut(1.5, 8));
  const at::Tensor noise = first.gradient - quiet.gradient;
  const double count = static_cast<double>(noise.numel());
  CHECK(std::abs(norm_of(noise) / std::sqrt(count) / (1.5 * 0.5 / 64) - 1) < 4 / std::sqrt(2 * count));
  for (const int pairs : {4, 2}) {
    const Trained other(rows, cut(1.5, pairs));
    CHECK(norm_of(other.gradient - first.gradient) < 1e-3 * norm_of(quiet.gradient));
    CHECK(other.job.summary()["privacy"]["epsilon"] == first.job.summary()["privacy"]["epsilon"]);
  }
  CHECK(std::abs(norm_of(Trained(rows, cut(1.5, 8) + Strings{"training.max_grad_norm=0.1"}).gradient) - 0.1) <
        1e-5);
}

TEST_CASE("the sum is divided by the fixed batch size, whatever was drawn", "[private step]") {
  // Forty equal rows, each clipped to the same vector.
  const std::vector<Json> rows(40, own_rows(1)[0]);
  bool was_other = false;
  for (int seed = 0; seed < 4; ++seed) {
    const Trained run(rows, privately(0.1, 0, 8) + Strings{fmt::format("privacy.insecure_seed={}", seed)});
    const auto drawn = run.job.metrics()[0]["privacy/units"].get<double>();
    was_other |= drawn != 8;
    CHECK(std::abs(norm_of(run.gradient) - drawn * 0.1 / 8) < 1e-5);
  }
  CHECK(was_other);
}

TEST_CASE("drawn sizes are binomial, and an empty draw is a step with noise", "[private step][slow]") {
  constexpr int kSteps = 500;
  constexpr int kUnits = 10;
  constexpr double kRate = 0.2;
  const std::vector<Json> rows(kUnits, {{"prompt_ids", {5}}, {"chosen_ids", {6}}, {"rejected_ids", {7}}});
  const Trained run(rows, privately(1e-6, 1000, 2) + Strings{fmt::format("training.max_steps={}", kSteps)});
  std::array<int, 6> seen{};  // the last is five and more
  double lagged = 0;
  double last = 0;
  for (const Json& line : run.job.metrics()) {
    ++seen.at(std::min(line["privacy/units"].get<int>(), 5));
    const double excess = line["privacy/units"].get<double>() - kUnits * kRate;
    lagged += excess * std::exchange(last, excess);
  }
  double chance = std::pow(1 - kRate, kUnits);
  double rest = 1;
  double chi_square = 0;
  for (int size = 0; size < 6; ++size) {
    const double expected = kSteps * (size < 5 ? chance : rest);
    chi_square += std::pow(seen.at(size) - expected, 2) / expected;
    rest -= chance;
    chance *= kRate / (1 - kRate) * (kUnits - size) / (size + 1);
  }
  CHECK(chi_square < 20.5);  // one in a thousand, at five degrees of freedom
  CHECK(std::abs(lagged) / (kUnits * kRate * (1 - kRate)) < 3.3 * std::sqrt(kSteps));
  // Without the empty steps' noise this would be 5% less.
  CHECK(std::abs(run.gradient.std().item<double>() / (1e-3 / 2 * std::sqrt(kSteps)) - 1) < 0.015);
}

/// The largest ε that so many right guesses refute, with a confidence of 99.9% (Steinke et al. 2023, less its
/// δ).
double audited_epsilon(int right, int guesses) {
  double epsilon = 0;
  for (;; epsilon += 0.01) {
    const double chance = 1 / (1 + std::exp(-epsilon));
    double tail = 0;
    for (int count = right; count <= guesses; ++count) {
      tail += std::exp(std::lgamma(guesses + 1) - std::lgamma(count + 1) - std::lgamma(guesses - count + 1) +
                       count * std::log(chance) + (guesses - count) * std::log1p(-chance));
    }
    if (tail > 1e-3) return epsilon;
  }
}

TEST_CASE("an audit with canaries stays under the reported ε, and passes it without the noise",
          "[private step][slow]") {
  // Each canary has a token of its own, whose embedding takes much of its gradient. A coin decides which are
  // in.
  constexpr int kCanaries = 480;
  constexpr int kFirstToken = 20;
  const Scratch scratch;
  const std::string folder = scratch.copy_model("model", {{"tie_word_embeddings", false}});
  const ModelSpec spec = parse_model_spec(read_json_object(fs::path(folder) / "config.json"));
  Parameters start(spec.layout());
  start.randomize(0.01, 1);
  start.weight(kHead).value.mul_(30);
  save_weights(
      spec.layout(), [&](const Parameter& each) { return start.master(each); }, Weights::model, kFloat32,
      folder);
  Random coin(3, 0);
  std::vector<Json> all, planted;
  std::vector<bool> is_in;
  for (int canary = 0; canary < kCanaries; ++canary) {
    all.push_back({{"prompt_ids", {kFirstToken + canary}}, {"chosen_ids", {6}}, {"rejected_ids", {7}}});
    is_in.push_back(coin.below(2) == 1);
    // One that is out is a row that gets dropped, so that n is the same.
    planted.push_back(all.back());
    if (!is_in.back()) planted.back()["rejected_ids"] = {6};
  }
  const auto embedding_update = [&](const Trained& run) {
    return (start.weight(kEmbedding).value -
            Model(run.job.folder / "model").parameters.weight(kEmbedding).value)
        .narrow(0, kFirstToken, kCanaries);
  };
  const Strings common{"model.path=" + folder, "training.learning_rate=0.01"};
  const at::Tensor directions = embedding_update(Trained(all, common + privately(1, 0, kCanaries)));
  const auto audit = [&](const Trained& run) {
    const at::Tensor order = (embedding_update(run) * directions).sum(1).argsort();
    constexpr int kEachEnd = 100;
    int right = 0;
    for (int place = 0; place < kEachEnd; ++place)
      right += (is_in[order[place].item<int64_t>()] ? 0 : 1) +
               (is_in[order[kCanaries - 1 - place].item<int64_t>()] ? 1 : 0);
    return audited_epsilon(right, 2 * kEachEnd);
  };
  const Strings steps = common + Strings{"training.max_steps=4"};
  const Trained noisy(planted, steps + privately(1, 2.6, kCanaries * 3 / 4));
  const auto reported = noisy.job.summary()["privacy"]["epsilon"].get<double>();
  const double found = audit(noisy);
  const double without_noise = audit(Trained(planted, steps + privately(1, 0, kCanaries * 3 / 4)));
  CAPTURE(reported, found, without_noise);
  CHECK((found > 0 && found < reported));
  CHECK(without_noise > reported);
}

}  // namespace
}  // namespace prefopt::test
