// Runs that are stopped, killed and damaged, against unbroken ones.

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "base/random.h"
#include "base/text/unicode.h"
#include "support/job.h"
#include "support/mock_hub.h"

namespace prefopt::test {
namespace {

Strings two_sharded() { return {"distributed.processes=2", "distributed.shard=optimizer"}; }
constexpr const char* kFirstShard = "shard-00001-model-00001-of-00001.safetensors";

/// As if it had been killed just before its end.
void unfinish(const Job& job) {
  for (const char* name : {"summary.json", "model", "adapter"}) fs::remove_all(job.folder / name);
}

void copy_run(const Job& from, const Job& to) {
  fs::copy(from.folder, to.folder, fs::copy_options::recursive);
}

void check_identical(const Job& job, const Job& unbroken) {
  CHECK((job.weights() == unbroken.weights()));
  CHECK(job.results() == unbroken.results());
  CHECK(job.summary()["initial_metrics"] == unbroken.summary()["initial_metrics"]);
}

void flip_byte(const fs::path& path, size_t from_end) {
  std::string bytes = contents(path);
  bytes.at(bytes.size() - from_end) ^= 1;
  write_file(path, bytes);
}

TEST_CASE("each signal saves at the next step and exits 75, and the resumed run is the unbroken one") {
  const Strings settings = GENERATE(Strings{}, two_sharded() + Strings{"training.precision=bf16"},
                                    Strings{"lora.rank=4", "lora.dropout=0.1", "distributed.processes=2"}) +
                           Strings{"training.max_steps=48", "output.eval_steps=5", "data.max_rows=40"};
  CAPTURE(settings);
  const Job unbroken, job;
  unbroken.complete(settings);
  double reference_seconds = 0;
  for (const int signal : {SIGTERM, SIGUSR1, SIGINT}) {
    Process run(job.command(settings));
    run.await("\nstep ");
    ::kill(signal == SIGINT ? -run.pid() : run.pid(), signal);  // A terminal signals the whole group.
    const Outcome outcome = run.finish();
    CAPTURE(signal, outcome.err);
    REQUIRE(outcome.status == 75);
    CHECK_THAT(outcome.err, ContainsSubstring("the same command resumes it") && !ContainsSubstring("error"));
    const Json manifest =
        read_json_object(job.folder / "checkpoints" / job.checkpoints().back() / "manifest.json");
    CHECK(manifest["step"] == job.metrics().back()["step"]);
    if (reference_seconds == 0) reference_seconds = manifest["reference_seconds"];
  }
  CHECK(job.checkpoints().size() == 2);
  CHECK_THAT(job.complete(settings), ContainsSubstring("resuming from"));
  check_identical(job, unbroken);
  CHECK(reference_seconds > 0);
  CHECK(job.summary()["reference_seconds"] == reference_seconds);
}

TEST_CASE("a signal while the reference is scored keeps the scores so far") {
  const Job unbroken, job;
  std::string rows;
  for (int copy = 0; copy < 10; ++copy) rows += contents(kOwnRows);
  const Strings settings = GENERATE(Strings{}, Strings{"distributed.processes=2"}) +
                           Strings{"data.train=" + job.scratch.write("rows.jsonl", rows),
                                   "training.effective_batch_size=32", "output.check_prompts=0"};
  unbroken.complete(settings);
  int64_t scored = 32;  // the held-out rows
  for (const char* moment : {"evaluation at step 0", "resuming from"}) {
    Process run(job.command(settings));
    run.await(moment);
    ::kill(run.pid(), SIGTERM);
    const Outcome outcome = run.finish();
    REQUIRE(outcome.status == 75);
    CHECK_THAT(outcome.err, ContainsSubstring("stopped on request while scoring the reference"));
    REQUIRE(job.checkpoints() == Strings{"step-000000"});
    const auto files = snapshot(job.folder / "checkpoints/step-000000");
    REQUIRE(files.size() == 2);
    const int64_t now = std::stoll(files.rbegin()->first.substr(std::string("reference/scores-").size()));
    CHECK(now > std::exchange(scored, now));
  }
  CHECK_THAT(run_prefopt({"export", job.folder / "checkpoints/step-000000", job.scratch.path("out")}).err,
             ContainsSubstring("holds no weights"));
  job.complete(settings);
  check_identical(job, unbroken);
}

TEST_CASE("a signal before there is anything to save ends the run at once") {
  std::atomic<bool> asked = false;
  std::atomic<bool> ended = false;
  const MockHub hub(snapshot(kTinyModel), [&](const auto&, const auto&) {
    for (asked = true; !ended;) sleep_for(0.01);
  });
  const Job job;
  Process run(
      job.command({"model.path=org/model", GENERATE("distributed.processes=1", "distributed.processes=2")}),
      {"HF_HUB_OFFLINE=0", "HF_ENDPOINT=" + hub.endpoint()});
  wait_until([&] { return asked.load(); });
  ::kill(run.pid(), SIGTERM);
  const Outcome outcome = run.finish();
  ended = true;
  CHECK(outcome.status == 75);
  CHECK_THAT(outcome.err, ContainsSubstring("before any new work"));
  CHECK_FALSE(fs::exists(job.folder));
}

TEST_CASE("a run survives kill -9 at any moment") {
  // With a checkpoint at every step, much of the time is spent writing, renaming and removing.
  const auto [ranks, kills] = GENERATE(table<Strings, int>(
      {{Strings(), 16},
       {two_sharded(), 8},
       {{"distributed.processes=2", "distributed.shard=full"}, 8},
       {two_sharded() + Strings{"training.optimizer=adamw_8bit", "training.offload=optimizer",
                                "training.precision=bf16", "output.dtype=fp32"},
        8}}));
  const Strings settings =
      ranks + Strings{"training.max_steps=40", "output.save_steps=1", "output.keep_checkpoints=1",
                      "output.eval_steps=3", "data.max_rows=20"};
  const Job unbroken, job;
  unbroken.complete(settings);
  Random random(1, 0);
  std::string newest;
  for (int kill = 0; kill < kills && !fs::exists(job.folder / "summary.json"); ++kill) {
    Process run(job.command(settings));
    run.await(kill % 4 == 0 ? "dpo: " : "\nstep ");
    sleep_for(1e-6 * static_cast<double>(random.below(ranks.empty() ? 40'000 : 150'000)));
    const std::vector<pid_t> children = run.children();
    ::kill(-run.pid(), SIGKILL);
    CHECK_THAT(run.finish().err, !ContainsSubstring("damaged"));
    wait_until([&] { return std::ranges::none_of(children, is_running); });
    Strings whole = job.checkpoints();
    std::erase_if(whole, [](const std::string& name) { return name.ends_with(".partial"); });
    const std::string now = whole.empty() ? "" : whole.back();
    CHECK(now >= std::exchange(newest, now));
  }
  CHECK(!newest.empty());
  job.complete(settings);
  check_identical(job, unbroken);
  CHECK(job.checkpoints() == Strings{"step-000040"});
}

TEST_CASE("a checkpoint resumes on another count of ranks, at its own effective batch size") {
  const Strings settings{"training.effective_batch_size=null",
                         "training.batch_size=1",
                         "training.gradient_accumulation_steps=2",
                         "training.max_steps=7",
                         "output.save_steps=4",
                         "training.learning_rate=1e-3"};
  const Job unbroken;
  const std::string sharding = GENERATE("distributed.shard=optimizer", "distributed.shard=full");
  unbroken.complete(settings + Strings{"distributed.processes=3", sharding});
  for (const Strings& ranks : {Strings{}, two_sharded(), Strings{"distributed.processes=4"},
                               Strings{"distributed.processes=2", "distributed.shard=full"}}) {
    CAPTURE(sharding, ranks);
    const Job job;
    copy_run(unbroken, job);
    unfinish(job);
    CHECK_THAT(job.complete(settings + ranks), ContainsSubstring("stays at the checkpoint's 6"));
    CHECK(update_error(job.weights(), unbroken.weights(),
                       weights_in(job.folder / "checkpoints/step-000004")) < 1e-2);
    check_results_near(job.results(), unbroken.results(), 1e-4);
    CHECK_THAT(job.train(settings + ranks).out, ContainsSubstring("holds this run, finished"));
  }
}

TEST_CASE("a damaged checkpoint is passed over, loudly") {
  const Strings settings{"training.max_steps=7", "output.save_steps=3", "output.eval_steps=3"};
  const Job unbroken;
  unbroken.complete(settings);
  using Damage = std::function<void(const fs::path&)>;
  const std::vector<Damage> damages{
      [](const fs::path& newest) { flip_byte(newest / kFirstShard, 1000); },
      [](const fs::path& newest) { fs::resize_file(newest / "optimizer" / kFirstShard, 5000); },
      [](const fs::path& newest) { fs::remove_all(newest / "reference"); },
      [](const fs::path& newest) { fs::remove(newest / "manifest.json"); },
      [](const fs::path& newest) { fs::resize_file(newest / "manifest.json", 0); },
      [](const fs::path& newest) {
        write_file(newest / "manifest.json", replace_all(contents(newest / "manifest.json"),
                                                         "\"skipped_steps\": 0", "\"skipped_steps\": 1"));
      },
  };
  for (const Damage& damage : damages) {
    const Job job;
    copy_run(unbroken, job);
    unfinish(job);
    damage(job.folder / "checkpoints/step-000006");
    CHECK_THAT(job.complete(settings), ContainsSubstring("warning: the checkpoint of step 6 is damaged") &&
                                           ContainsSubstring("step-000003\n"));
    check_identical(job, unbroken);
    CHECK(job.checkpoints() == unbroken.checkpoints());
  }
}

TEST_CASE("what cannot be resumed is refused, and left as it is") {
  const Job job;
  const std::string rows = job.scratch.write("rows.jsonl", contents(kOwnRows));
  const Strings settings{"training.max_steps=4", "output.save_steps=3", "data.train=" + rows};
  job.complete(settings);
  unfinish(job);
  const auto refuses = [&](const Strings& more, const std::string& message) {
    job.check_refused(settings + more, message);
  };
  refuses({"training.effective_batch_size=4"}, "training.effective_batch_size (was 8, now 4)");
  refuses({"training.learning_rate=1"}, "training.learning_rate (was");
  job.scratch.write("rows.jsonl", replace_all(contents(kOwnRows), "Canberra", "Sydney"));
  refuses({}, "other contents of the data");
  job.scratch.write("rows.jsonl", contents(kOwnRows));

  const fs::path manifest = job.folder / "checkpoints/step-000003/manifest.json";
  const std::string text = contents(manifest);
  write_file(manifest, replace_all(text, "\"format_version\": 2", "\"format_version\": 3"));
  refuses({}, "upgrade prefopt");
  write_file(manifest, std::string("\xEF\xBB\xBF") + replace_all(text, "\n", "\r\n"));
  flip_byte(manifest.parent_path() / kFirstShard, 1);
  refuses({}, kFirstShard + std::string(" does not match its checksum), and there is none before it"));

  job.scratch.write("my run/checkpoints/best/notes.txt", "mine");
  CHECK_THAT(job.complete(settings + Strings{"output.overwrite=true", "output.save_steps=4"}),
             !ContainsSubstring("resuming"));
  CHECK(job.checkpoints() == Strings{"best", "step-000004"});
}

TEST_CASE("a requeued job resumes although its command overwrites, also from its last step") {
  const Strings settings{"training.max_steps=4", "output.save_steps=4", "output.overwrite=true"};
  const Job unbroken, job;
  REQUIRE(unbroken.train(settings, {"SLURM_JOB_ID=7"}).status == 0);
  const Strings requeued{"SLURM_JOB_ID=7", "SLURM_RESTART_COUNT=1"};
  copy_run(unbroken, job);
  unfinish(job);
  job.scratch.write("my run/metrics.jsonl", contents(job.folder / "metrics.jsonl") + "{\"step\":5,\"ep");
  CHECK_THAT(job.train(settings, requeued).err,
             ContainsSubstring("resuming from") && !ContainsSubstring("\nstep "));
  check_identical(job, unbroken);
  CHECK(job.summary()["final_metrics"] == unbroken.summary()["final_metrics"]);
  CHECK_THAT(job.train(settings, requeued).out, ContainsSubstring("holds this run, finished"));
  // Another job's first start never got as far as the folder.
  CHECK_THAT(job.train(settings, Strings{"SLURM_JOB_ID=8"} + requeued).err, ContainsSubstring("\nstep 1/4"));
}

TEST_CASE("a rank that cannot write its shard fails the run, and the checkpoint before stays") {
  const Strings settings =
      two_sharded() + Strings{"training.max_steps=30", "output.save_steps=5", "output.keep_checkpoints=1"};
  const Job unbroken, job;
  unbroken.complete(settings);
  Process run(job.command(settings));
  run.await("checkpoint: ");
  const rlimit small{50'000, 50'000};
  REQUIRE(::prlimit(run.children().at(1), RLIMIT_FSIZE, &small, nullptr) == 0);
  const Outcome outcome = run.finish();
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, ContainsSubstring("was not saved, and any earlier ones are as they were") &&
                              ContainsSubstring("shard-00002"));
  CHECK(job.checkpoints().size() == 1);
  CHECK_THAT(job.complete(settings), ContainsSubstring("resuming from") && !ContainsSubstring("damaged"));
  check_identical(job, unbroken);
}

TEST_CASE("a resume keeps to the model's commit when its branch has moved") {
  std::atomic<bool> moved = false;
  const MockHub hub(snapshot(kTinyModel), [&](const MockHub::Request& request, MockHub::Reply& reply) {
    if (moved && request.path.find("/main/") != std::string::npos)
      reply.headers["X-Repo-Commit"] = std::string(40, 'f');
  });
  const Job job;
  const Strings settings{"model.path=org/model", "lora.rank=2", "training.max_steps=2",
                         "output.save_steps=1"};
  const Strings variables{"HF_HUB_OFFLINE=0", "HF_ENDPOINT=" + hub.endpoint()};
  REQUIRE(job.train(settings, variables).status == 0);
  unfinish(job);
  moved = true;
  REQUIRE(job.train(settings, variables).status == 0);
  CHECK(job.summary()["versions"]["model_commit"] == MockHub::kCommit);
}

TEST_CASE("a checkpoint exports and consolidates to the run's own result") {
  const bool adapted = GENERATE(false, true);
  const Job job;
  job.complete({"distributed.processes=3", "distributed.shard=optimizer", "training.precision=bf16",
                "training.max_steps=2", "output.save_steps=2", adapted ? "lora.rank=2" : "lora.rank=0"});
  const fs::path checkpoint = job.folder / "checkpoints/step-000002";
  REQUIRE(run_prefopt({"export", checkpoint, job.scratch.path("exported")}).status == 0);
  auto result = snapshot(job.folder / (adapted ? "adapter" : "model"));
  CHECK(result.erase("README.md") == 1);  // The card tells of the finished run.
  CHECK((snapshot(job.scratch.path("exported")) == result));
  REQUIRE(run_prefopt({"consolidate", checkpoint, job.scratch.path("whole"), "--max-file-size", "100kB"})
              .status == 0);
  CHECK((weights_in(job.scratch.path("whole")) == job.weights()));
  const std::string key = adapted ? "model.adapter=" : "model.path=";
  Job().complete({key + job.scratch.path("whole"), "training.max_steps=1"});
  CHECK_THAT(Job().train({key + checkpoint.string()}).err,
             ContainsSubstring("`prefopt export` makes a folder"));
  if (adapted) CHECK(run_prefopt({"export", checkpoint, job.scratch.path("merged"), "--merge"}).status == 0);

  flip_byte(checkpoint / kFirstShard, 1);
  CHECK_THAT(run_prefopt({"export", checkpoint, job.scratch.path("bad")}).err,
             ContainsSubstring("does not match its checksum"));
  fs::remove(checkpoint / "shard-00003-model-00001-of-00001.safetensors");
  CHECK_THAT(run_prefopt({"consolidate", checkpoint, job.scratch.path("bad")}).err,
             ContainsSubstring(".weight: no shard holds ["));
  CHECK_FALSE(fs::exists(job.scratch.path("bad")));
}

TEST_CASE("a checkpoint of each format resumes to where its run ended") {
  // Each was written after three steps of five, and is never recorded again. Two ranks wrote the first, and
  // the others train an adapter further.
  const fs::path fixture = fs::path("tests/fixtures") /
                           GENERATE("format-1/interrupted-run", "format-1/interrupted-adapter-run",
                                    "format-2/interrupted-adapter-run", "format-2/interrupted-kto-run");
  const Job job;
  fs::copy(fixture, job.folder, fs::copy_options::recursive);
  const Outcome outcome = run_prefopt(
      {"train", job.folder / "config.yaml", "output.dir=" + job.folder.string(), "distributed.processes=1"});
  // The KTO run's thumbs are out of balance, so that its baseline is above 0.
  REQUIRE_THAT(replace_all(outcome.err, "warning: the thumbs-up weigh", ""),
               ContainsSubstring("resuming from") && !ContainsSubstring("warning"));
  CHECK(update_error(job.weights(), weights_in(fixture / "ended-at"),
                     weights_in(fixture / "checkpoints/step-000003")) < 1e-2);
  CHECK(job.metrics().size() == 7);
  CHECK(run_prefopt({"export", fixture / "checkpoints/step-000003", job.scratch.path("model")}).status == 0);
}

TEST_CASE(
    "a run whose rows now give other tokens is refused, with a command that trains on from its weights") {
  // The release that began this run gave the same tokens for these rows as for the fixture's: it ignored the
  // history.
  const Job job, next;
  std::string rows;
  for (Json row : json_lines(contents(kOwnRows))) {
    row["history"] = Json::array({Json::array({"Hello", "Hello."})});
    rows += row.dump() + "\n";
  }
  fs::copy("tests/fixtures/format-1/interrupted-run", job.folder, fs::copy_options::recursive);
  const std::string settings =
      replace_all(contents(job.folder / "config.yaml"), kOwnRows, job.scratch.write("rows.jsonl", rows));
  const Outcome outcome = run_prefopt({"train", job.scratch.write("my run/config.yaml", settings),
                                       "output.dir=" + job.folder.string(), "distributed.processes=1"});
  const fs::path checkpoint = job.folder / "checkpoints/step-000003";
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err,
             ContainsSubstring("other contents of the data") &&
                 ContainsSubstring(fmt::format("`prefopt export '{}' NEW`", checkpoint.string())));
  REQUIRE(run_prefopt({"export", checkpoint, job.scratch.path("new")}).status == 0);
  CHECK((weights_in(job.scratch.path("new")) == weights_in(checkpoint)));
  next.complete({"model.path=" + job.scratch.path("new"), "training.max_steps=1"});
}

}  // namespace
}  // namespace prefopt::test
