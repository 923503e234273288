// Steps whose allocations fail.

#include <ATen/ops/empty.h>

#include "base/machine.h"
#include "config/config_file.h"
#include "support/job.h"
#include "support/ranks.h"
#include "support/tiny_model.h"
#include "support/watched_allocator.h"
#include "train/loop.h"
#include "train/private_runner.h"
#include "train/step_runner.h"
#include "train/train.h"

namespace prefopt::test {
namespace {

/// Fails one allocation of the second step, by its number, in so many attempts.
struct Flaky final : GradientSource {
  Flaky(std::unique_ptr<GradientSource> its_inner, int64_t its_failing, int its_attempts)
      : inner(std::move(its_inner)), failing(its_failing), attempts(its_attempts) {}

  RowCounts accumulate(BatchView step, int64_t number, const LayerDone& layer_done) override {
    if (number != 2 || attempts-- <= 0) return inner->accumulate(step, number, layer_done);
    allocations = 0;
    is_armed = true;
    WatchedAllocator::refuses() = [this](size_t) {
      if (!is_armed || allocations++ != failing) return false;
      is_armed = false;
      had_begun_reducing = layers_done > 0;
      return true;
    };
    const RowCounts rows = inner->accumulate(step, number, [&](int64_t layer) {
      const bool was_armed = std::exchange(is_armed, false);
      layer_done(layer);
      ++layers_done;
      is_armed = was_armed;
    });
    is_armed = false;
    return rows;
  }
  [[nodiscard]] const at::Tensor& sums() const override { return inner->sums(); }
  Json take_metrics(BatchView step) override {
    WatchedAllocator::refuses() = {};
    return inner->take_metrics(step);
  }

  std::unique_ptr<GradientSource> inner;
  int64_t failing;
  int attempts;
  int64_t allocations = 0;
  int64_t layers_done = 0;
  bool is_armed = false;
  bool had_begun_reducing = false;
};

/// One rank's three steps of DPO with SGD.
struct Tried final : Hook {
  Tried(Group& group, const Strings& settings, int64_t failing = -1, int attempts = 1) {
    const Config config =
        load_config(kTinyConfig, Strings{"training.optimizer=sgd", "training.learning_rate=0.05"} + settings);
    std::vector<Encoded> tokens;
    for (Token pair = 0; pair < 8; ++pair)
      tokens.push_back({Tokens(3 + pair, 10 + pair), {{20, 30 + pair}, {21, 22, 23}}});
    std::vector<Example> examples = examples_of(tokens);
    for (Example& example : examples) example.unit = example.row;
    const Model model;
    Parameters parameters(model.spec.layout(), at::kFloat, Parameters::Use::trained,
                          {group.rank(), group.size(), config.distributed.shard == "optimizer"});
    const at::Tensor weights =
        parameters.values().narrow(0, 0, model.spec.layout().size()).copy_(model.parameters.values());
    const PrivacyPlan promise(config, 8, 8);
    const Scratch scratch;
    std::optional<Ledger> ledger;
    if (config.privacy.is_enabled()) parameters.keep_gradients_by_unit(1);
    if (config.privacy.is_enabled() && group.leads()) ledger.emplace(scratch.path(kLedger), promise, 0);
    Sampler sampler(examples, 8, false, 0);
    Optimizer optimizer(config.training, parameters, ops::Kernels::cpu);
    Collator collator{{8, 8, 1000, group.size()}};
    Decoder decoder(model.spec, parameters, {});
    const Objective objective(config.objective);
    std::unique_ptr<GradientSource> inner = std::make_unique<StepRunner>(
        collator, decoder, objective,
        StepRunner::Settings{.compile = config.training.compile_model, .rank = group.rank()});
    if (config.privacy.is_enabled()) {
      inner = std::make_unique<PrivateRunner>(PrivateRunner::Parts{
          collator, decoder, objective, parameters, group, promise, ledger ? &*ledger : nullptr, 0});
    }
    Flaky runner(std::move(inner), failing, attempts);
    Reducer reducer(group, parameters, model.spec.layer_count());
    MemoryFallback fallback(collator, decoder, 76, kUnlimitedBytes);
    RunState state;
    run_loop({.group = group,
              .sampler = sampler,
              .collator = collator,
              .decoder = decoder,
              .objective = objective,
              .runner = runner,
              .reducer = reducer,
              .optimizer = optimizer,
              .schedule = Schedule(config.training, 3),
              .reference = &decoder,
              .fallback = &fallback},
             state, std::array<Hook*, 1>{this});
    update = weights - model.parameters.values();
    retries = fallback.retries();
    allocations = runner.allocations;
    had_begun_reducing = runner.had_begun_reducing;
    steps_spent = ledger ? ledger->steps_spent() : 0;
  }

  void on_step(const StepReport& report) override { losses.push_back(report.metrics["loss"]); }

  void check_same_as(const Tried& sound) const {
    CHECK(((update - sound.update).norm() / sound.update.norm()).item<double>() < 1e-4);
    REQUIRE(losses.size() == sound.losses.size());
    for (size_t step = 0; step < losses.size(); ++step)
      CHECK(std::abs(losses[step] - sound.losses[step]) < 1e-5);
    CHECK(steps_spent == sound.steps_spent);
  }

  at::Tensor update;
  std::vector<double> losses;
  int64_t retries = 0;
  int64_t allocations = 0;
  int64_t steps_spent = 0;
  bool had_begun_reducing = false;
};

Strings privately() {
  return {"privacy.dp_enabled=true", "privacy.insecure_seed=1", "privacy.noise_multiplier=0.01",
          "training.max_steps=3"};
}

TEST_CASE("a step is done again with the same result, whichever of its allocations fails", "[slow]") {
  const Strings settings = GENERATE(Strings(), Strings{"training.compile_model=true"}, privately());
  const WatchedAllocator allocator;
  Group alone;
  const Tried sound(alone, settings);
  CHECK(sound.retries == 0);
  for (int64_t failing = sound.allocations - 1; failing >= 0; failing -= sound.allocations / 11) {
    CAPTURE(settings, failing);
    const Tried tried(alone, settings, failing);
    CHECK(tried.retries == 1);
    tried.check_same_as(sound);
  }
}

TEST_CASE("the pieces shrink to single rows, and then the run fails") {
  const WatchedAllocator allocator;
  Group alone;
  Tried(alone, {}, 20, 3).check_same_as(Tried(alone, {}));
  CHECK_THROWS_WITH(Tried(alone, {}, 20, 4),
                    ContainsSubstring("step 2 ran out of memory even in the smallest"));
}

TEST_CASE("when one rank runs out of memory, even with buckets on their way, all do the step again",
          "[slow]") {
  const Strings settings = GENERATE(Strings(), Strings{"distributed.shard=optimizer"}, privately());
  const WatchedAllocator allocator;
  const auto on_three = [&](int64_t failing) {
    std::vector<std::unique_ptr<Tried>> ranks(3);
    on_ranks(3, [&](Group& group) {
      ranks[group.rank()] = std::make_unique<Tried>(group, settings, group.rank() == 1 ? failing : -1);
    });
    return ranks;
  };
  const auto sound = on_three(-1);
  for (const int64_t failing : {int64_t{5}, sound[1]->allocations - 25}) {
    CAPTURE(settings, failing);
    const auto ranks = on_three(failing);
    CHECK(ranks[1]->had_begun_reducing == (failing > 5 && settings != privately()));
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      CHECK(ranks[rank]->retries == 1);
      ranks[rank]->check_same_as(*sound[rank]);
    }
  }
}

void train_here(const Job& job, const Strings& settings) {
  train(load_config(kTinyConfig, Strings{"output.dir=" + job.folder.string(), "training.optimizer=sgd",
                                         "training.learning_rate=0.1", "training.max_steps=4"} +
                                     settings));
}

TEST_CASE("a whole run, its reference and its evaluation get by where large blocks are refused") {
  const WatchedAllocator allocator;
  const Job pressed, sound;
  // Reading and writing weights take blocks of 4 MiB.
  WatchedAllocator::refuses() = [](size_t bytes) { return bytes > 350'000 && bytes < (1U << 21); };
  train_here(pressed, {});
  WatchedAllocator::refuses() = {};
  CHECK_FALSE(fs::exists(cache_folder() / "references"));
  train_here(sound, {});
  CHECK(pressed.summary()["memory_retries"] > 0);
  CHECK(update_error(pressed.weights(), sound.weights(), weights_in(kTinyModel)) < 1e-3);
  check_results_near(pressed.results(), sound.results(), 1e-4);
}

TEST_CASE("after a retry, length buckets pad to the smaller pieces and not back up") {
  const WatchedAllocator allocator;
  const Job pressed, sound;
  const Strings settings{"training.padding=bucket", "training.micro_batch_tokens=4096", "data.eval=null"};
  WatchedAllocator::refuses() = [](size_t bytes) { return bytes > 350'000 && bytes < (1U << 21); };
  train_here(pressed, settings);
  WatchedAllocator::refuses() = {};
  train_here(sound, settings);
  CHECK(pressed.summary()["memory_retries"] > 0);
  for (const Json& line : pressed.metrics()) CHECK(line["padding_fraction"] < 0.1);
  CHECK(update_error(pressed.weights(), sound.weights(), weights_in(kTinyModel)) < 1e-3);
}

TEST_CASE("the CUDA runtime's own lack of memory counts as one, and its other errors do not") {
  const auto with_code = [](int code) { return c10::AcceleratorError({"", "", 0}, code, "CUDA error"); };
  CHECK(is_out_of_memory(with_code(2)));          // cudaErrorMemoryAllocation
  CHECK_FALSE(is_out_of_memory(with_code(700)));  // cudaErrorIllegalAddress
}

TEST_CASE("a run that cannot go on leaves a checkpoint of its last step") {
  const WatchedAllocator allocator;
  const Job pressed, sound;
  const Strings settings{"data.eval=null"};
  WatchedAllocator::refuses() = [&](size_t bytes) {
    const fs::path metrics = pressed.folder / "metrics.jsonl";
    return bytes > 20'000 && fs::exists(metrics) && pressed.metrics().size() == 2 &&
           !fs::exists(pressed.folder / "checkpoints");
  };
  CHECK_THROWS_WITH(train_here(pressed, settings), ContainsSubstring("step 3 ran out of memory"));
  WatchedAllocator::refuses() = {};
  CHECK(pressed.checkpoints() == Strings{"step-000002"});
  train_here(pressed, settings);
  train_here(sound, settings);
  CHECK((pressed.weights() == sound.weights()));
}

TEST_CASE("a cap makes the host refuse, and ends with its scope") {
  allocate_from_arena();
  const auto take = [] { at::empty({int64_t{1} << 31}, at::kByte); };
  {
    const HostMemoryCap cap(int64_t{1} << 30);
    CHECK_FALSE(fits_in_memory(take));
  }
  CHECK(fits_in_memory(take));
  CHECK_THROWS_AS(fits_in_memory([] { throw RunError("another error"); }), RunError);
}

}  // namespace
}  // namespace prefopt::test
