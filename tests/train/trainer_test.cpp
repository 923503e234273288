#include "train/trainer.h"

#include <cmath>
#include <deque>
#include <set>

#include "config/options/config_file.h"
#include "run/run_settings.h"
#include "support/ranks.h"
#include "support/tiny_model.h"
#include "train/reference.h"

namespace prefopt::test {
namespace {

/// DPO on one pair a step, with a hook that spoils the steps in `spoiled`.
struct Faulty final : Hook {
  Faulty(std::set<int64_t> steps, bool spoil_gradient)
      : spoiled(std::move(steps)), in_gradient(spoil_gradient) {}

  RunState run(int64_t steps, Group& group, bool sharded = false) {
    const Config config =
        load_config(kTinyConfig, std::vector<std::string>{"training.lr_scheduler=constant"});
    const LoadedModel policy = model.to_train({group.rank(), group.size(), sharded});
    model.parameters = policy.base;
    SampledSteps source(std::make_unique<EpochSampler>(examples, 1, false, 0),
                        {config.training, steps, learning_rate_of(config)}, steps);
    const Collator collator{{1, 1, 100, group.size()}};
    Reference::Model start{{policy.decoder(), collator, group}};
    Reference::score(start, source.known_steps().first_uses(0, steps));
    RunState state;
    Trainer(config.training, Objective(config.objective), {collator}, policy, source, group)
        .train(state, std::array<Hook*, 1>{this});
    return state;
  }
  RunState run(int64_t steps) {
    Group alone;
    return run(steps, alone);
  }

  void on_finish() override { finished = true; }
  void on_start() override { reference = examples[0].reference_logps[0]; }
  void on_step(const StepReport& report) override {
    if (report.skipped) skipped.insert(report.step);
    const bool spoil = spoiled.contains(report.step + 1);
    examples[0].reference_logps[0] = spoil && !in_gradient ? INFINITY : reference;
    if (spoil && in_gradient) model.parameters.gradients()[3] = NAN;
  }

  std::set<int64_t> spoiled;
  std::set<int64_t> skipped;
  bool in_gradient;
  std::vector<Encoded> tokens{{{5, 6}, {{7, 8}, {9}}}};
  std::vector<Example> examples = examples_of(tokens);
  Model model;
  double reference = 0;
  bool finished = false;
};

TEST_CASE("a step whose loss or gradient is not finite leaves no trace") {
  Faulty faulty({2, 3, 5, 6}, GENERATE(true, false));
  CHECK(faulty.run(7).skipped_steps == 4);
  CHECK(faulty.skipped == faulty.spoiled);
  Faulty healthy({}, false);
  healthy.run(3);
  CHECK(faulty.model.parameters.values().equal(healthy.model.parameters.values()));
}

TEST_CASE("a step that is not finite on one rank is skipped by all") {
  // Rank 0 has the step's one pair, and so its loss. The gradient is spoiled on the idle rank 2.
  const bool in_gradient = GENERATE(true, false);
  const bool sharded = GENERATE(true, false);
  std::deque<Faulty> ranks;
  for (int rank = 0; rank < 3; ++rank)
    ranks.emplace_back(rank == (in_gradient ? 2 : 0) ? std::set<int64_t>{2, 4} : std::set<int64_t>(),
                       in_gradient);
  on_ranks(3, [&](Group& group) { ranks[group.rank()].run(5, group, sharded); });
  Faulty healthy({}, false);
  healthy.run(3);
  const at::Tensor expected = healthy.model.parameters.values();
  for (const Faulty& rank : ranks) {
    CHECK((rank.skipped == std::set<int64_t>{2, 4}));
    CHECK(rank.model.parameters.values().equal(ranks[0].model.parameters.values()));
    CHECK(error_of(rank.model.parameters.values().narrow(0, 0, expected.numel()), expected) < 1e-5);
  }
}

TEST_CASE("three such steps in a row stop the run, even at its end") {
  Faulty faulty({2, 3, 4}, GENERATE(true, false));
  CHECK_THROWS_WITH(faulty.run(GENERATE(4, 9)), ContainsSubstring("stopped at step 4"));
  CHECK(faulty.skipped == faulty.spoiled);
  CHECK_FALSE(faulty.finished);
  CHECK(faulty.model.parameters.values().isfinite().all().item<bool>());
}

TEST_CASE("a fraction of an epoch is rounded up to whole steps") {
  Config config = default_config();
  config.training.epochs = 0.1;
  Dataset data;
  data.train.resize(60);
  CHECK(count_steps(config, data, 2) == 3);
  data.train.emplace_back();
  CHECK(count_steps(config, data, 2) == 4);
}

}  // namespace
}  // namespace prefopt::test
