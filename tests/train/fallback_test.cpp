// Steps whose allocations fail.

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include <deque>

#include "base/os/machine.h"
#include "config/options/config_file.h"
#include "run/train.h"
#include "support/job.h"
#include "support/ranks.h"
#include "support/tiny_model.h"
#include "support/watched_allocator.h"
#include "train/dist/zero3.h"
#include "train/reference.h"
#include "train/trainer.h"

namespace prefopt::test {
namespace {

/// One rank's three steps of DPO with SGD. In `attempts` attempts at the second step, the allocation whose
/// number is `failing` fails.
struct Tried final : Hook {
  /// A cap that tells the allocations of the micro-batches from those of the collectives.
  static constexpr int64_t kMarkedCap = kUnlimitedBytes - 1;

  Tried(Group& group, const Strings& settings, int64_t failing = -1, int attempts = 1) {
    const Config config =
        load_config(kTinyConfig, Strings{"training.optimizer=sgd", "training.learning_rate=0.05"} + settings);
    std::vector<Encoded> tokens;
    for (Token pair = 0; pair < 8; ++pair)
      tokens.push_back({Tokens(3 + pair, 10 + pair), {{20, 30 + pair}, {21, 22, 23}}});
    std::vector<Example> examples = examples_of(tokens);
    for (Example& example : examples) example.unit = example.row;
    const Model model;
    const bool is_full = config.distributed.shard == Shard::full;
    LoadedModel policy = model.to_train(
        {group.rank(), group.size(), is_full || config.distributed.shard == Shard::optimizer, is_full});
    connect_shards(policy.base, group);
    const at::Tensor start_values = policy.base.values().clone();
    const bool is_private = config.privacy.is_enabled();
    const PrivacySettings promise(config, 8, 8);
    const Scratch scratch;
    std::optional<Ledger> ledger;
    std::optional<DpSgd> dp_sgd;
    if (is_private) {
      policy.base.enable_per_sample_gradients(1);
      if (group.leads()) ledger.emplace(scratch.path(kLedger), promise, 0);
      dp_sgd.emplace(promise, ledger ? &*ledger : nullptr, policy.base, ops::Kernels::cpu, group);
    }
    SampledSteps source(std::make_unique<EpochSampler>(examples, 8, false, 0),
                        {config.training, 3, learning_rate_of(config)}, 3);
    const Collator collator{{8, 8, 1000, group.size()}};
    Reference::Model start{{policy.decoder(), collator, group}};
    Reference::score(start, source.known_steps().first_uses(0, 3));
    Trainer trainer(config.training, Objective(config.objective),
                    {.collator = collator, .longest_stream = 76, .host_bytes = kMarkedCap}, policy, source,
                    group, std::move(dp_sgd));
    RunState state;
    std::vector<int64_t> counts(attempts);
    WatchedAllocator::refuses() = [&](size_t) {
      // A private step lifts the cap to clip and to noise, and begins no collective meanwhile.
      const auto cap = HostMemoryCap::innermost();
      const int64_t attempt = trainer.memory_retries();
      if (state.step != 1 || attempt >= attempts || (is_private ? !cap : cap != kMarkedCap)) return false;
      if (!group.is_busy()) before_reducing = counts[attempt];
      if (counts[attempt]++ != failing) return false;
      had_begun_reducing = group.is_busy();
      return true;
    };
    const auto disarm = c10::make_scope_exit([] { WatchedAllocator::refuses() = {}; });
    trainer.train(state, std::array<Hook*, 1>{this});
    update = policy.base.values() - start_values;
    retries = trainer.memory_retries();
    allocations = counts[0];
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
  int64_t before_reducing = 0;  ///< the last allocation made with no collective on its way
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
  for (const int64_t failing :
       {int64_t{5}, std::min(sound[1]->before_reducing + 2, sound[1]->allocations - 1)}) {
    CAPTURE(settings, failing);
    const auto ranks = on_three(failing);
    CHECK(ranks[1]->had_begun_reducing == (failing > 5 && settings != privately()));
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      CHECK(ranks[rank]->retries == 1);
      ranks[rank]->check_same_as(*sound[rank]);
    }
  }
}

// Hidden, since only the next case runs it.
TEST_CASE("one of the fully sharded ranks", "[.rank]") {
  const WatchedAllocator allocator;
  Group group(detect_world());
  group.join(60);
  group.connect(at::kCPU);
  const Strings settings{"distributed.shard=full"};
  const Tried sound(group, settings);
  const int64_t allocations = group.all_gather(sound.allocations).at(1);
  REQUIRE(allocations >= 7);
  for (int64_t failing = allocations - 1; failing >= 0; failing -= allocations / 7) {
    CAPTURE(failing);
    const Tried pressed(group, settings, group.rank() == 1 ? failing : -1);
    CHECK(pressed.retries == 1);
    pressed.check_same_as(sound);
  }
  group.finish();
}

TEST_CASE("a fully sharded process that runs out of memory anywhere in a pass leaves no other waiting",
          "[slow]") {
  const Strings world{"WORLD_SIZE=3", "MASTER_ADDR=127.0.0.1", fmt::format("MASTER_PORT={}", free_port()),
                      "OMP_NUM_THREADS=1"};
  std::deque<Process> ranks;
  for (int rank = 0; rank < 3; ++rank) {
    ranks.emplace_back(Strings{"[rank]"},
                       world + Strings{fmt::format("RANK={}", rank), fmt::format("LOCAL_RANK={}", rank)}, -1,
                       "/proc/self/exe");
  }
  for (Process& rank : ranks) {
    const Outcome outcome = rank.finish();
    CAPTURE(outcome.out, outcome.err);
    CHECK(outcome.status == 0);
  }
}

void train_here(const Job& job, const Strings& settings) {
  Group alone;
  train(load_config(kTinyConfig, Strings{"output.dir=" + job.folder.string(), "training.optimizer=sgd",
                                         "training.learning_rate=0.1", "training.max_steps=4"} +
                                     settings),
        alone);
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
