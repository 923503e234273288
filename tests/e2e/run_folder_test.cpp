// A run's folder and its surroundings, when they are not as the run left them.

#include <sys/stat.h>

#include <csignal>
#include <cstdlib>

#include "base/text/shell.h"
#include "support/job.h"

namespace prefopt::test {
namespace {

/// With `prefopt` standing for the binary.
int run_in_shell(const std::string& command) {
  const std::string script =
      fmt::format("prefopt() {{ {} \"$@\"; }}; {}", shell_quote(binary_path()), command);
  // NOLINTNEXTLINE(bugprone-command-processor): the tests are of the shell's redirections
  return std::system(script.c_str());
}

TEST_CASE("a run whose folder is removed stops at once, and leaves a new run's folder alone") {
  const Job job;
  const bool is_replaced = GENERATE(false, true);
  Process run(job.command({"training.max_steps=100000", "output.save_steps=1000",
                           GENERATE("distributed.processes=1", "distributed.processes=2")}));
  run.await("\nstep ");
  ::kill(-run.pid(), SIGSTOP);
  fs::remove_all(job.folder);
  if (is_replaced) job.complete({"training.max_steps=1"});
  const auto files = [&] { return is_replaced ? snapshot(job.folder) : snapshot(job.scratch.path()); };
  const auto before = files();
  ::kill(-run.pid(), SIGCONT);
  const Outcome outcome = run.finish();
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err,
             ContainsSubstring("was removed or moved during the run") && !ContainsSubstring("checkpoint: "));
  CHECK((files() == before));
}

TEST_CASE("with its standard descriptors closed, a run writes no log into its files and exits 0") {
  const Job job;
  CHECK(run_in_shell(fmt::format("prefopt train {} training.max_steps=2 {} <&- >&- 2>&-", kTinyConfig,
                                 shell_quote("output.dir=" + job.folder.string()))) == 0);
  for (const auto& file : snapshot(job.folder)) CHECK(file.second.find("step 1/2") == std::string::npos);
  CHECK(job.summary()["steps"] == 2);
}

TEST_CASE("the command that is offered for more epochs trains further against the same reference") {
  const Job job;
  const Strings settings = GENERATE(Strings{}, Strings{"lora.rank=2", "lora.alpha=4"});
  job.complete(settings);
  const Outcome refused = job.train(settings + Strings{"training.epochs=1.5"});
  REQUIRE(refused.status == 2);
  REQUIRE_THAT(refused.err, ContainsSubstring(" prefopt train "));
  REQUIRE(run_in_shell(std::string(trim(refused.err.substr(refused.err.find(" prefopt train ")))) +
                       " >/dev/null 2>&1") == 0);
  const Json further = read_json_object(job.folder.string() + "-further/summary.json");
  CHECK(further["steps"] == 7);
  CHECK(std::abs(further["initial_metrics"]["eval_loss"].get<double>() -
                 job.summary()["final_metrics"]["eval_loss"].get<double>()) < 1e-5);
}

TEST_CASE("a resume removes the files that a kill left half written, and no others") {
  const Job job;
  const Strings settings{"training.max_steps=2", "output.save_steps=1"};
  job.complete(settings);
  fs::rename(job.folder / "summary.json", job.folder / "summary.json.123.partial");
  const std::string mine = job.scratch.write("my run/notes.123.partial", "mine");
  job.complete(settings);
  CHECK_FALSE(fs::exists(job.folder / "summary.json.123.partial"));
  CHECK(fs::exists(mine));
}

TEST_CASE("a run's folder stands for its config, also after it was moved") {
  const Job job;
  job.complete({"training.max_steps=2"});
  const Json expected = job.summary()["final_metrics"]["eval_loss"];
  fs::rename(job.folder, job.scratch.path("moved"));
  CHECK(Json::parse(run_prefopt({"eval", job.scratch.path("moved"), "--json"}).out)["eval_loss"] == expected);
}

TEST_CASE("a mistyped command is offered the nearest") {
  CHECK_THAT(run_prefopt({"trian", kTinyConfig}).err, ContainsSubstring("the nearest is train"));
  CHECK_THAT(run_prefopt({"frobnicate"}).err, ContainsSubstring("`prefopt --help` lists them"));
}

TEST_CASE("inspect shows a file's name without its terminal escapes") {
  const Scratch scratch;
  const Outcome outcome = run_prefopt(
      {"inspect", kTinyConfig, "data.train=" + scratch.write("a\x1b[2J.jsonl", contents(kOwnRows))});
  CHECK_THAT(outcome.out, ContainsSubstring("a\\x1b[2J.jsonl") && !ContainsSubstring("\x1b"));
}

TEST_CASE("a checkpoint of over 20,000 tensors resumes", "[slow]") {
  const Job job;
  const Strings settings{
      "model.path=" +
          job.scratch.copy_model(
              "deep",
              {{"num_hidden_layers", 1500}, {"hidden_size", 4}, {"intermediate_size", 4}, {"head_dim", 2}}),
      "model.random_weights=true",
      "lora.rank=1",
      "training.max_steps=1",
      "output.save_steps=1",
      "data.train=" + job.scratch.write("row.jsonl", R"({"prompt": "Q", "chosen": "a", "rejected": "b"})"),
      "data.eval=null"};
  job.complete(settings);
  fs::remove(job.folder / "summary.json");
  CHECK_THAT(job.complete(settings), ContainsSubstring("resuming from"));
}

TEST_CASE("a run whose folder is replaced while it loads leaves the new run alone") {
  const Job job;
  job.complete({"training.max_steps=1"});
  const std::string pipe = job.scratch.path("rows");
  ::mkfifo(pipe.c_str(), 0600);
  Process late(job.command({"output.overwrite=true", "data.train=" + pipe}));
  std::optional<File> rows(std::in_place, pipe, File::Mode::append);  // which opens once that run reads
  fs::remove_all(job.folder);
  job.complete({"training.max_steps=2"});
  const auto before = snapshot(job.folder);
  rows->write(contents(kOwnRows));
  rows.reset();
  CHECK_THAT(late.finish().err, ContainsSubstring("was removed or replaced while this run was loading"));
  CHECK((snapshot(job.folder) == before));
}

}  // namespace
}  // namespace prefopt::test
