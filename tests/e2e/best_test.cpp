// The best model, early stopping, held-out sources and the check of the answers.

#include "base/text/unicode.h"
#include "support/job.h"

namespace prefopt::test {
namespace {

/// Settings under which the held-out loss falls for some steps, and then rises: two rows in five are
/// reversed.
Strings overfitting(const Job& job) {
  std::string rows;
  for (int index = 0; Json row : json_lines(contents("configs/data/short-answers.eval.jsonl"))) {
    if (index++ % 5 < 2) std::swap(row["chosen"], row["rejected"]);
    rows += row.dump() + "\n";
  }
  return {"data.eval=" + job.scratch.write("noisy.jsonl", rows),
          "training.max_steps=10",
          "training.learning_rate=3e-4",
          "training.lr_scheduler=constant",
          "output.eval_steps=1",
          "output.keep_best=eval_loss",
          "output.check_prompts=0"};
}

std::vector<Json> evaluations_of(const Job& job) {
  std::vector<Json> lines = job.metrics();
  std::erase_if(lines, [](const Json& line) { return !line.contains("eval_loss"); });
  return lines;
}

Json lowest_loss_of(const Job& job) {
  return std::ranges::min(evaluations_of(job), {},
                          [](const Json& line) { return line["eval_loss"].get<double>(); });
}

TEST_CASE("best/ is the model of the best evaluation, and early stopping waits for so many more") {
  const Job job, shorter;
  const Strings settings =
      overfitting(job) + GENERATE(Strings{}, Strings{"lora.rank=4", "training.learning_rate=3e-3"},
                                  Strings{"distributed.processes=2", "distributed.shard=full"});
  CAPTURE(settings);
  const Outcome outcome = job.train(settings + Strings{"training.early_stopping=2"});
  REQUIRE(outcome.status == 0);
  const Json lowest = lowest_loss_of(job), summary = job.summary();
  const int step = lowest["step"];
  REQUIRE(step > 0);
  CHECK(summary["best"]["step"] == step);
  CHECK(summary["best"]["value"] == lowest["eval_loss"]);
  CHECK(summary["steps"] == step + 2);
  CHECK(summary["stopped_early"] == true);
  CHECK_THAT(outcome.out,
             ContainsSubstring(fmt::format("from step {}", step)) && !ContainsSubstring("was not kept"));
  CHECK_THAT(contents(job.folder / "best/README.md"), ContainsSubstring(fmt::format("- steps: `{}`", step)));

  shorter.complete(settings + Strings{fmt::format("training.max_steps={}", step)});
  CHECK((weights_in(job.folder / "best") == shorter.weights()));
  CHECK(run_prefopt({"generate", job.folder / "best", "--prompt", "Hi", "--max-tokens", "2"}).status == 0);
}

TEST_CASE(
    "a run that resumes before, at or after its best step keeps the same model and stops at the same step") {
  const Job unbroken;
  const Strings settings =
      overfitting(unbroken) + Strings{"training.early_stopping=3", "output.save_steps=1",
                                      "training.learning_rate=1e-4", "training.max_steps=16",
                                      "output.keep_checkpoints=20"};
  unbroken.complete(settings);
  const int best = unbroken.summary()["best"]["step"];
  REQUIRE(best > 1);
  for (const int step : {best - 1, best, best + 2, best + 3}) {
    const Job job;
    fs::copy(unbroken.folder, job.folder, fs::copy_options::recursive);
    fs::remove(job.folder / "summary.json");
    for (const std::string& name : job.checkpoints()) {
      if (name > fmt::format("step-{:06}", step)) fs::remove_all(job.folder / "checkpoints" / name);
    }
    // As if it had been killed while it replaced that folder.
    if (step == best + 2) fs::rename(job.folder / "best", job.folder / "best.next");
    CAPTURE(step);
    job.complete(settings);
    CHECK(job.results() == unbroken.results());
    CHECK(job.summary()["best"]["step"] == best);
    CHECK((weights_in(job.folder / "best") == weights_in(unbroken.folder / "best")));
  }
}

TEST_CASE("a private run that stops early is charged for all its planned steps, in best/ too") {
  const Job job;
  job.complete(overfitting(job) +
               Strings{"privacy.dp_enabled=true", "training.early_stopping=1", "training.learning_rate=0"});
  const Json summary = job.summary();
  CHECK(summary["steps"] == 1);
  CHECK(summary["best"]["step"] == 0);
  CHECK(summary["privacy"]["steps"] == 10);
  CHECK(std::abs(summary["privacy"]["epsilon"].get<double>() - 8) < 0.05);
  for (const char* folder : {"best", "model"})
    CHECK(contents(job.folder / folder / "privacy.json") == contents(job.folder / "privacy.json"));
}

TEST_CASE("a metric that the run lacks is refused, and a user's own best/ is never replaced") {
  const Job job;
  job.complete({"training.max_steps=1"});
  const std::string mine = job.scratch.write("my run/best/notes.txt", "mine");
  const Strings again{"training.max_steps=1", "output.overwrite=true"};
  job.check_refused(again + Strings{"output.keep_best=eval_loss"}, "is not from a prefopt run");
  job.complete(again);
  CHECK(contents(mine) == "mine");
  fs::remove_all(job.folder / "best");
  job.check_refused(again + Strings{"output.keep_best=loss"}, "expected one of eval_loss");
  job.check_refused(again + Strings{"output.keep_best=eval_label_accuracy"}, "choose one of eval_loss, ");
  job.check_refused(again + Strings{"training.early_stopping=2"}, "set output.eval_steps");
  job.check_refused(again + Strings{"output.keep_best=eval_loss", "data.eval=null"}, "nothing to evaluate");
  job.complete(again + Strings{"output.keep_best=eval_rewards/accuracies"});
  job.complete(again);
  CHECK_FALSE(fs::exists(job.folder / "best"));
}

TEST_CASE("the figures of a bf16 run's best/ are those of the model as it is saved") {
  const Job job, source;
  source.complete({"training.max_steps=1", "output.dtype=bf16"});
  job.complete({"model.path=" + (source.folder / "model").string(), "training.precision=bf16",
                "training.learning_rate=2e-4", "training.max_steps=4", "output.eval_steps=2",
                "output.keep_best=eval_loss"});
  const Json best = read_json_object(job.folder / "best/best.json");
  REQUIRE(read_json_object(job.folder / "best/prefopt.json").contains("needs_fp32"));
  const Json measured =
      parse_json(run_prefopt({"eval", job.folder, "training.precision=fp32", "--json"}).out);
  CHECK(best["value"] == measured["eval_loss"]);
  CHECK(job.summary()["best"]["metrics"]["eval_rewards/accuracies"] == measured["eval_rewards/accuracies"]);
}

TEST_CASE("files that quote held-out rows are for their owner alone") {
  const Job job;
  job.complete({"training.max_steps=1", "output.save_steps=1", "output.check_prompts=2"});
  for (const char* name :
       {"report.html", "summary.json", "checkpoints/step-000001/manifest.json", "conversations.keys"})
    CHECK(fs::status(job.folder / name).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  REQUIRE(run_prefopt({"report", job.folder}).status == 0);
  CHECK(fs::status(job.folder / "report.html").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("each held-out source is reported as it would be alone") {
  const Job job, alone;
  const std::string algo = GENERATE("objective.algo=dpo", "objective.algo=sft");
  const std::string first =
      job.scratch.write("a/test.jsonl", contents("configs/data/short-sentences.eval.jsonl"));
  const std::string second = job.scratch.write(
      "b/test.jsonl",
      replace_all(ranked_rows(3), R"("role":"user","content":")", R"("role":"user","content":"Now: )"));
  const Outcome outcome =
      job.train({algo, "training.max_steps=2", fmt::format("data.eval=[{}, {}]", first, second),
                 "output.keep_best=eval_sources/b-test/loss"});
  REQUIRE(outcome.status == 0);
  alone.complete({algo, "training.max_steps=2", "data.eval=" + second});
  for (const char* moment : {"initial_metrics", "final_metrics"}) {
    const Json pooled = job.summary()[moment], expected = alone.summary()[moment];
    CHECK(pooled["eval_sources/a-test/data/rows"] == 32);
    CHECK(pooled["eval_sources/b-test/data/rows"] == expected["eval_data/rows"]);
    CHECK(std::abs(pooled["eval_sources/b-test/loss"].get<double>() - expected["eval_loss"].get<double>()) <
          1e-5);
  }
  CHECK_THAT(outcome.out, ContainsSubstring("  b-test: loss: "));
  CHECK_THAT(contents(job.folder / "report.html"), ContainsSubstring("a-test alone"));
  CHECK_THAT(run_prefopt({"eval", job.folder}).out, ContainsSubstring("b-test alone"));
}

TEST_CASE("a run answers a few held-out prompts before and after, as generate does") {
  const Job job;
  job.complete({"objective.algo=sft", "training.max_steps=30", "output.check_prompts=32",
                "output.sample_max_tokens=12"});
  const Json answers = job.summary()["answers"];
  for (const auto& [moment, model] :
       {std::pair<std::string, std::string>{"before", kTinyModel}, {"after", job.folder}}) {
    const auto lines =
        json_lines(run_prefopt({"generate", model, "--prompts", "configs/data/short-answers.eval.jsonl",
                                "--max-tokens", "12", "--json"})
                       .out);
    REQUIRE(lines.size() == 32);
    double tokens = 0;
    double stopped = 0;
    for (const Json& line : lines) {
      tokens += static_cast<double>(line["token_ids"].size());
      stopped += line["finish_reason"] == "stop" ? 1 : 0;
    }
    CHECK(answers[moment]["length"] == tokens / 32);
    CHECK(answers[moment]["stop_share"] == stopped / 32);
  }
  CHECK(answers["after"]["stop_share"] > answers["before"]["stop_share"]);
}

}  // namespace
}  // namespace prefopt::test
