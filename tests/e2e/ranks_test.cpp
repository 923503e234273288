// Real processes as ranks, over Gloo.

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <deque>

#include "base/text/unicode.h"
#include "support/job.h"
#include "support/mock_hub.h"

namespace prefopt::test {
namespace {

std::string on(int ranks) { return fmt::format("distributed.processes={}", ranks); }
constexpr const char* kSharded = "distributed.shard=optimizer";
constexpr const char* kFull = "distributed.shard=full";
Strings endless() { return {"training.max_steps=1000000", "data.eval=null"}; }

/// Ranks as torchrun would start them, with no one to look after them.
struct Launch {
  explicit Launch(int its_size) : size(its_size) {}

  Process& start(int rank, const Strings& command, const Strings& variables = {}) {
    return ranks.emplace_back(
        command, variables + Strings{fmt::format("RANK={}", rank), fmt::format("WORLD_SIZE={}", size),
                                     "MASTER_ADDR=127.0.0.1", fmt::format("MASTER_PORT={}", port)});
  }

  int size;
  int port = free_port();
  std::deque<Process> ranks;
};

TEST_CASE("any count of ranks ends at the same weights, with a short last step and idle ranks") {
  // Thirteen rows in steps of six: the third step has one pair. Thirteen held-out rows divide by no count.
  const auto [settings, limit] = GENERATE(table<Strings, double>({
      {{"training.optimizer=sgd", "training.learning_rate=0.1", "training.weight_decay=0.1"}, 1e-3},
      {{"objective.algo=orpo", "training.learning_rate=1e-3", "training.batch_size=1"}, 1e-2},
  }));
  const Strings common =
      settings + Strings{"data.max_rows=13", "training.effective_batch_size=6", "training.max_steps=4"};
  const Job alone;
  alone.complete(common);
  for (const Strings& ranks : std::vector<Strings>{{on(2)},
                                                   {on(3)},
                                                   {on(4)},
                                                   {on(2), kSharded},
                                                   {on(3), kSharded},
                                                   {on(4), kSharded},
                                                   {on(2), kFull},
                                                   {on(3), kFull},
                                                   {on(4), kFull}}) {
    CAPTURE(settings, ranks);
    const Job job;
    job.complete(common + ranks);
    CHECK(update_error(job.weights(), alone.weights(), weights_in(kTinyModel)) < limit);
    check_results_near(job.results(), alone.results(), 1e-4);
    // Each rank runs the few tokens that open every row.
    const double work = job.metrics()[1]["tokens_computed"].get<double>() /
                        alone.metrics()[1]["tokens_computed"].get<double>();
    CHECK((work >= 1 && work < 1.05));
    CHECK(job.summary()["shard"] == (ranks.size() > 1 ? ranks[1].substr(ranks[1].find('=') + 1) : "none"));
  }
}

TEST_CASE("so it does with LoRA and dropout, another reference, SFT and bf16") {
  static const Scratch scratch;
  const auto [settings, limit] = GENERATE(table<Strings, double>({
      {{"model.adapter=tests/fixtures/peft-adapter", "lora.dropout=0.2"}, 1e-3},
      {{"model.reference=" + scratch.copy_model("other", {{"rms_norm_eps", 0.01}})}, 1e-3},
      {{"objective.algo=sft", "training.gradient_checkpointing=true"}, 1e-3},
      {{"training.precision=bf16"}, 5e-2},
  }));
  CAPTURE(settings);
  const Strings common =
      settings + Strings{"training.optimizer=sgd", "training.learning_rate=0.1", "training.max_steps=3"};
  const Job alone, job;
  alone.complete(common);
  const char* sharding = GENERATE(kSharded, kFull);
  CAPTURE(sharding);
  job.complete(common + Strings{on(3), sharding});
  const bool adapted = fs::exists(job.folder / "adapter");
  CHECK(update_error(job.weights(), alone.weights(),
                     weights_in(adapted ? "tests/fixtures/peft-adapter" : kTinyModel)) < limit);
  check_results_near(job.results(), alone.results(), limit);
}

TEST_CASE("fully sharded ranks serve each other through unequal micro-batches, samples and a baseline",
          "[slow]") {
  const Strings settings =
      GENERATE(Strings{"training.micro_batch_tokens=150", "output.sample_prompts=[Say why]",
                       "output.sample_max_tokens=5"},
               Strings{"objective.algo=kto"}, Strings{"objective.algo=reward", "lora.rank=2"},
               Strings{"lora.rank=2", "model.quantization=nf4", "lora.modules_to_save=[embed_tokens]"},
               Strings{"lora.rank=2", "model.quantization=nf4", "privacy.dp_enabled=true",
                       "privacy.noise_multiplier=0", "privacy.insecure_seed=1"});
  CAPTURE(settings);
  const Strings common =
      settings + Strings{"training.optimizer=sgd", "training.learning_rate=0.1", "training.max_steps=2"};
  const Job alone, job;
  alone.complete(common);
  job.complete(common + Strings{on(3), kFull});
  const std::vector<float> expected = alone.weights();
  CHECK(update_error(job.weights(), expected, std::vector<float>(expected.size())) < 1e-5);
  check_results_near(job.results(), alone.results(), 1e-4);
  CHECK(member(job.summary(), "samples") == member(alone.summary(), "samples"));
}

TEST_CASE("what cannot be fully sharded is refused with the reason") {
  const Job job;
  job.check_refused({kFull, "training.compile_model=true"}, "a CUDA graph cannot hold the collectives");
  job.check_refused({kFull, "privacy.dp_enabled=true", "privacy.epsilon=8"},
                    "before it is clipped; set lora.rank");
}

TEST_CASE("ranks whose batches differ in length build every graph before the first step") {
  const Strings common{"data.max_rows=13",
                       "data.eval=null",
                       "training.effective_batch_size=6",
                       "training.max_steps=4",
                       "training.optimizer=sgd",
                       "training.learning_rate=0.1",
                       "training.micro_batch_tokens=230"};
  const Job alone;
  alone.complete(common);
  for (const auto& [padding, across] :
       {std::pair{"bucket", false}, {"bucket", true}, {"none", false}, {"none", true}, {"longest", true}}) {
    CAPTURE(padding, across);
    const Job job;
    job.complete(common + Strings{on(3), "training.compile_model=true",
                                  fmt::format("training.padding={}", padding),
                                  fmt::format("training.pad_across_ranks={}", across)});
    CHECK(update_error(job.weights(), alone.weights(), weights_in(kTinyModel)) < 1e-3);
    const std::vector<Json> lines = job.metrics();
    CHECK(lines[0]["compile/plans"] > 1);
    for (const Json& line : lines) {
      CHECK(line["compile/plans"] == lines[0]["compile/plans"]);
      if (across) CHECK(line["tokens_computed"].get<int>() % 3 == 0);
    }
    // The third step's one pair leaves two ranks nothing but padding.
    CHECK((lines[2]["padding_fraction"] > 0.66) == across);
  }
}

TEST_CASE("a rank with another config, data or model is named on every rank") {
  const Job job;
  const auto [setting, fact] = GENERATE(
      table<std::string, std::string>({{"training.seed=1", "training.seed: it has 1, and rank 0 has 42"},
                                       {"data", "the data"},
                                       {"model", "the model's config.json"}}));
  Launch launch(3);
  for (int rank = 0; rank < 3; ++rank) {
    // The same paths lead to other files, as on machines with disks of their own.
    const std::string home = fmt::format("home {}", rank);
    const bool is_odd = rank == 1;
    job.scratch.write(home + "/rows.jsonl", replace_all(contents(kOwnRows), "Canberra",
                                                        is_odd && setting == "data" ? "Sydney" : "Canberra"));
    job.scratch.copy_model(home + "/model", {{"rms_norm_eps", is_odd && setting == "model" ? 1e-5 : 1e-6}});
    Strings overrides{"data.train=~/rows.jsonl", "model.path=~/model"};
    if (is_odd && setting.starts_with("training")) overrides.push_back(setting);
    launch.start(rank, job.command(overrides), {"HOME=" + job.scratch.path(home)});
  }
  for (Process& rank : launch.ranks) {
    const Outcome outcome = rank.finish();
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, ContainsSubstring("error: rank 1 differs from the others in " + fact));
  }
  CHECK_FALSE(fs::exists(job.folder));
}

TEST_CASE("machines that do not share the run's folder are refused at the start") {
  const Job job;
  Launch launch(2);
  for (int rank = 0; rank < 2; ++rank)
    launch.start(rank, job.command({"output.dir=~/run", "distributed.timeout_seconds=6"}),
                 {"HOME=" + job.scratch.path(std::to_string(rank))});
  for (Process& rank : launch.ranks)
    CHECK_THAT(rank.finish().err, ContainsSubstring("choose one that all machines share"));
}

TEST_CASE("a rank that dies or stalls ends the others, and they name it") {
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  const int victim = GENERATE(0, 2);
  const std::string sharding = victim == 0 ? "distributed.shard=none" : kFull;
  CAPTURE(signal, victim);
  const Job job;
  Launch launch(3);
  for (int rank = 0; rank < 3; ++rank)
    launch.start(rank, job.command(endless() + Strings{"distributed.timeout_seconds=4", sharding}));
  launch.ranks[0].await("step 2/");
  ::kill(launch.ranks[victim].pid(), signal);
  for (int rank = 0; rank < 3; ++rank) {
    if (rank == victim) continue;
    const Outcome outcome = launch.ranks[rank].finish();
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err, ContainsSubstring(fmt::format("error: rank {}", victim)) &&
                                ContainsSubstring("died or stalled") && !ContainsSubstring("frame #"));
  }
}

TEST_CASE("a rank that lives but does not come is named too") {
  // It blocks on a pipe in place of the checkpoint's file, as on a file system that hangs.
  const Job job;
  Process run(job.command(endless() + Strings{on(2), "distributed.timeout_seconds=4"}));
  run.await("step 1/");
  ::kill(run.pid(), SIGSTOP);
  const std::vector<pid_t> ranks = run.children();
  for (const pid_t rank : ranks) ::kill(rank, SIGSTOP);
  const auto step = job.metrics().back()["step"].get<int>();
  for (int next = step; next < step + 3; ++next) {
    const fs::path folder = job.folder / fmt::format("checkpoints/step-{:06}.partial", next);
    fs::create_directories(folder);
    ::mkfifo((folder / "shard-00002-model-00001-of-00001.safetensors").c_str(), 0600);
  }
  ::kill(ranks[0], SIGUSR1);
  ::kill(-run.pid(), SIGCONT);
  const Outcome outcome = run.finish();
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, ContainsSubstring("error: rank 1 stalled, and kept the others waiting"));
}

TEST_CASE("a rank that never starts is named") {
  const Job job;
  const int present = GENERATE(0, 1);
  Launch launch(2);
  const Outcome outcome = launch.start(present, job.command({"distributed.timeout_seconds=1"})).finish();
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err,
             ContainsSubstring(present == 0 ? "rank 1 of the 2 that torchrun announced did not join"
                                            : "rank 1 cannot reach rank 0 at 127.0.0.1:"));
  CHECK_THAT(outcome.err, !ContainsSubstring("frame #"));
}

TEST_CASE("local ranks leave no orphan, whichever process is killed or stalls") {
  const auto [victim, signal] = GENERATE(table<int, int>({{-1, SIGKILL}, {1, SIGKILL}, {0, SIGSTOP}}));
  const Job job;
  Process run(job.command(endless() + Strings{on(2), "distributed.timeout_seconds=3"}));
  run.await("step 2/");
  const std::vector<pid_t> ranks = run.children();
  REQUIRE(ranks.size() == 2);
  ::kill(victim < 0 ? run.pid() : ranks[victim], signal);
  const Outcome outcome = run.finish();
  CHECK(outcome.status == (victim < 0 ? -SIGKILL : 1));
  if (victim >= 0) CHECK_THAT(outcome.err, ContainsSubstring(fmt::format("error: rank {}", victim)));
  wait_until([&] { return std::ranges::none_of(ranks, is_running); });
}

TEST_CASE("a job that is suspended as a whole for longer than the timeout goes on") {
  const Job job;
  Process run(job.command({on(2), "distributed.timeout_seconds=3", "training.max_steps=40"}));
  run.await("step 2/");
  ::kill(-run.pid(), SIGSTOP);
  sleep_for(4);
  ::kill(-run.pid(), SIGCONT);
  CHECK(run.finish().status == 0);
}

TEST_CASE("one rank of a machine downloads, for longer than the timeout") {
  std::atomic<int> downloads = 0;
  const MockHub hub(snapshot(kTinyModel), [&](const MockHub::Request& request, MockHub::Reply& reply) {
    if (request.method != "GET" || reply.status != 200 || reply.body.size() < 100'000) return;
    ++downloads;
    sleep_for(5);
  });
  const Job job;
  const Outcome outcome =
      job.train({on(2), "model.path=org/model", "distributed.timeout_seconds=3", "training.max_steps=1"},
                {"HF_HUB_OFFLINE=0", "HF_ENDPOINT=" + hub.endpoint()});
  CAPTURE(outcome.err);
  CHECK(outcome.status == 0);
  CHECK(downloads == 1);
  CHECK_THAT(outcome.err, !ContainsSubstring("waiting for another process"));
}

TEST_CASE("bad input among local ranks is one message and exit 2") {
  const Job job;
  ::mkfifo(job.scratch.path("pipe").c_str(), 0600);
  const auto [settings, message] = GENERATE(table<Strings, std::string>({
      {{"data.train=absent.jsonl"}, "absent.jsonl: cannot read"},
      {{"data.train=~/pipe"}, "is a pipe"},
      {{"training.batch_size=4", "training.gradient_accumulation_steps=2"}, "× 2 ranks = 16, but"},
  }));
  const Outcome outcome = job.train(settings + Strings{on(2)}, {"HOME=" + job.scratch.path()});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, ContainsSubstring(message));
  CHECK(std::ranges::count(outcome.err, '\n') == 1);
}

TEST_CASE("the self-test checks the collectives") {
  const Outcome outcome = run_prefopt({"selftest", "--device", "cpu", "--processes", "3"});
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out,
             ContainsSubstring("collectives of 3 ranks over Gloo\nall-reduce                ok\n") &&
                 !ContainsSubstring("[Gloo]") && ContainsSubstring("RoPE"));
}

TEST_CASE("the self-test checks one part alone") {
  const bool kernels = GENERATE(false, true);
  const Outcome outcome =
      run_prefopt({"selftest", "--device", "cpu", "--only", kernels ? "kernels" : "collectives"});
  CHECK(outcome.status == 0);
  CHECK((outcome.out.find("RoPE") != std::string::npos) == kernels);
  CHECK((outcome.out.find("all-reduce") != std::string::npos) != kernels);
}

}  // namespace
}  // namespace prefopt::test
