#include <csignal>

#include "support/job.h"

namespace prefopt::test {
namespace {

/// A sweep of the tiny config, in which a rate of 1e-9 learns nothing.
struct TinySweep {
  [[nodiscard]] Strings command(const Strings& more) const {
    return Strings{"sweep",
                   kTinyConfig,
                   "--json",
                   "training.threads=1",
                   "training.max_steps=8",
                   "output.check_prompts=2",
                   "output.dir=" + folder} +
           more;
  }
  [[nodiscard]] std::vector<Json> run(const Strings& more) const {
    const Outcome outcome = run_prefopt(command(more));
    INFO(outcome.err);
    REQUIRE(outcome.status == 0);
    return json_lines(outcome.out);
  }

  Scratch scratch;
  std::string folder = scratch.path("my sweep");
};

/// Checks that a sweep's run has the weights and the metrics of the same run alone.
void check_as_alone(const Json& line, const Strings& fixed) {
  Job alone, swept;
  swept.folder = line["dir"].get<std::string>();
  Strings settings = fixed + Strings{"training.threads=1", "training.max_steps=8", "output.check_prompts=2"};
  for (const auto& [key, value] : line["settings"].items()) settings.push_back(key + "=" + value.dump());
  alone.complete(settings);
  CHECK(swept.weights() == alone.weights());
  CHECK(swept.results() == alone.results());
  CHECK(swept.summary()["answers"] == alone.summary()["answers"]);
}

TEST_CASE("a sweep's runs equal the same runs alone, and those that lose are stopped but can be finished") {
  const TinySweep sweep;
  const Strings fixed{"lora.rank=4"};
  const Strings grid = fixed + Strings{"training.learning_rate=[1e-9, 3e-2]", "lora.alpha=[8, 16]"};
  const std::vector<Json> runs = sweep.run(grid);
  REQUIRE(runs.size() == 4);
  CHECK(runs[0]["settings"]["training.learning_rate"] == 3e-2);
  CHECK(runs[0]["status"] == "finished");
  CHECK(runs[0]["value"] >= runs[1]["value"]);
  CHECK(runs[3]["status"] == "stopped");
  CHECK(runs[3]["steps"] < 8);
  check_as_alone(runs[0], fixed);
  const std::string page = contents(sweep.folder + "/report.html");
  CHECK_THAT(page, ContainsSubstring("The best run is learning_rate-0.03") && ContainsSubstring("by-keys"));

  CHECK(sweep.run(grid) == runs);
  const std::vector<Json> all = sweep.run(grid + Strings{"--no-early-stop"});
  CHECK(all[3]["status"] == "finished");
  check_as_alone(all[3], fixed);
}

TEST_CASE("a sweep scores the reference once, on one worker, several workers or several ranks") {
  const Strings grid{"objective.beta=[0.1, 0.3, 0.9]"};
  const TinySweep one, workers, ranks;
  const Outcome first =
      run_prefopt(one.command(grid + Strings{"lora.rank=4"}), {"PREFOPT_CACHE=" + one.scratch.path("cache")});
  CHECK(std::ranges::distance(fs::directory_iterator(one.scratch.path("cache/references"))) ==
        2);  // training and held-out
  check_as_alone(json_lines(first.out).at(1), {"lora.rank=4"});
  const std::vector<Json> shared = workers.run(grid + Strings{"--workers", "2"});
  REQUIRE(shared.size() == 3);
  check_as_alone(shared[0], {});
  check_as_alone(ranks.run(grid + Strings{"lora.rank=4", "distributed.processes=2"}).at(0),
                 {"lora.rank=4", "distributed.processes=2"});
}

TEST_CASE("a sweep that is stopped or killed resumes, and a run that diverges does not end it") {
  const TinySweep sweep;
  const Strings grid{"lora.rank=4", "training.learning_rate=[1e-3, 1e30, 3e-3]", "training.max_grad_norm=0"};
  for (const auto& [signal, cue] : {std::pair{SIGTERM, "run 1 of 3"}, {SIGKILL, "run 3 of 3"}}) {
    Process process(sweep.command(grid));
    process.await(cue);
    ::kill(process.pid(), signal);
    CHECK(process.finish().status != 1);
  }
  const std::vector<Json> runs = sweep.run(grid);
  REQUIRE(runs.size() == 3);
  CHECK(runs[2]["settings"]["training.learning_rate"] == 1e30);
  CHECK(runs[2]["status"] != "finished");
  check_as_alone(runs[0], {"lora.rank=4", "training.max_grad_norm=0"});
}

TEST_CASE("runs whose losses are of other tokens are neither ranked nor stopped") {
  for (const Json& run : TinySweep().run({"objective.algo=sft", "data.max_length=[28, 256]"})) {
    CHECK(run["status"] == "finished");
    CHECK(run["metric"].is_null());
  }
}

TEST_CASE("a run that has hardly moved is not called better or worse") {
  for (const std::string rate : {"1e-12", "1e-6"}) {
    const Job job;
    job.complete({"training.max_steps=4", "training.learning_rate=" + rate});
    CHECK_THAT(contents(job.folder / "report.html"), ContainsSubstring("The model has hardly changed"));
  }
}

TEST_CASE("a bad grid is refused before any run begins") {
  const TinySweep sweep;
  for (const auto& [grid, cause] : std::vector<std::pair<Strings, std::string>>{
           {{}, "nothing to sweep"},
           {{"objective.bta=[1, 2]"}, "objective.beta"},
           {{"objective.beta=[0.1, -1]"}, "cannot be \"-1\""},
           {{"objective.beta=[0.1, 1e-1]"}, "twice"},
           {{"objective.beta=[0.1, 0.2"}, "not a list"},
           {{"objective.beta=[0.1, 0.2]", "objective.beta=0.3"}, "given twice"},
           {{"objective.beta=[0.2, 0.3]", "objective.algo=[dpo, orpo]"}, "has no effect"},
           {{"lora.rank=4", "lora.targets=[[q_proj], [x_proj]]"}, "no projection"},
           {{"training.memory_limit=[2GB, 20MB]"}, "this run needs"},
           {{"output.dir=[a, b]"}, "cannot vary"},
           {{"objective.beta=[0.1, 0.2]", "data.eval=null"}, "held-out rows"},
           {{"objective.beta=[0.1, 0.2]", "privacy.dp_enabled=true"}, "cannot be private"}}) {
    const Outcome outcome = run_prefopt(sweep.command(grid));
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, ContainsSubstring(cause));
    CHECK_FALSE(fs::exists(sweep.folder));
  }
}

TEST_CASE("a sweep's record of format 1 still opens") {
  const Scratch scratch;
  const Outcome outcome =
      run_prefopt({"report", "tests/fixtures/format-2/sweep", "-o", scratch.path("page.html")});
  CHECK_THAT(outcome.err, ContainsSubstring("The best run is learning_rate-3e-2"));
  CHECK_THAT(contents(scratch.path("page.html")), ContainsSubstring("<td>stopped</td>"));
}

}  // namespace
}  // namespace prefopt::test
