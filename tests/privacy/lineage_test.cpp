// What a private run says of the runs that it builds on.

#include "base/text/unicode.h"
#include "support/job.h"
#include "train/privacy/accountant.h"

namespace prefopt::test {
namespace {

Strings briefly() { return {"training.max_steps=3", "data.eval=null"}; }
Strings privately() { return briefly() + Strings{"privacy.dp_enabled=true", "privacy.noise_multiplier=1"}; }

/// The ε of so many steps of those settings.
double epsilon_after(int64_t steps) { return Accountant(1e-5).epsilon({{8.0 / 112, 1, steps}}); }

void check_total(const fs::path& folder, int64_t steps) {
  const Json ledger = read_json_object(folder / "privacy.json");
  CHECK(std::abs(ledger["epsilon"].get<double>() - epsilon_after(3)) < 1e-6);
  CHECK(std::abs(ledger["total_epsilon"].get<double>() - epsilon_after(steps)) < 1e-3);
}

/// Training without privacy may have seen the same rows, so no total covers a lineage that has some.
void check_no_total(const fs::path& folder, size_t earlier_runs) {
  const Json ledger = read_json_object(folder / "privacy.json");
  CHECK(std::abs(ledger["epsilon"].get<double>() - epsilon_after(3)) < 1e-6);
  CHECK(ledger["total_epsilon"].is_null());
  CHECK(ledger["earlier_runs"].size() == earlier_runs);
}

std::string exported(const Job& job, const Strings& flags = {"--merge"}) {
  const Outcome outcome = run_prefopt(Strings{"export", job.folder, job.scratch.path("exported")} + flags);
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  return job.scratch.path("exported");
}

TEST_CASE("ε composes over merges, adapters and references, with each run once", "[slow]") {
  const Job first, second, third, referring;
  first.complete(privately() + Strings{"objective.algo=sft", "lora.rank=2"});
  check_total(first.folder, 3);
  const std::string merged = exported(first);
  const std::string total = fmt::format("ε = {:.4g}", epsilon_after(6));
  CHECK_THAT(second.complete(privately() +
                             Strings{"lora.rank=2", "model.path=" + merged, "model.reference=" + merged}),
             ContainsSubstring("the total is " + total));
  check_total(second.folder, 6);
  for (const std::string& text :
       {contents(second.folder / "adapter/README.md"), contents(second.folder / "report.html"),
        run_prefopt({"privacy", second.folder}).out}) {
    CHECK_THAT(text, ContainsSubstring("a total " + total) &&
                         ContainsSubstring("The protected unit is one row") &&
                         ContainsSubstring("The promise assumes"));
  }
  third.complete(privately() +
                 Strings{"model.path=" + merged, "model.adapter=" + (second.folder / "adapter").string()});
  check_total(third.folder, 9);
  check_total(exported(third), 9);
  referring.complete(privately() + Strings{"model.reference=" + third.scratch.path("exported")});
  check_total(referring.folder / "model", 12);
}

TEST_CASE("a run without privacy is named, and hides none of the private runs before it", "[slow]") {
  const Job first, plain, last;
  first.complete(privately());
  plain.complete(briefly() + Strings{"model.path=" + (first.folder / "model").string()});
  CHECK_FALSE(fs::exists(plain.folder / "model/privacy.json"));
  const std::string copy = exported(plain, {});
  fs::remove(copy + "/README.md");
  CHECK_THAT(
      last.complete(privately() + Strings{"model.path=" + copy}),
      ContainsSubstring("warning: this run builds on exported, which prefopt trained without privacy"));
  check_no_total(last.folder, 2);
  CHECK_THAT(contents(last.folder / "model/README.md"),
             ContainsSubstring("earlier training without privacy: " + fs::path(copy).filename().string()) &&
                 !ContainsSubstring("prefopt test "));
}

TEST_CASE("runs of format 1 count too, by their ledgers and their cards", "[slow]") {
  const Job plain, old, last;
  plain.complete(briefly() + Strings{"data.train=configs/data/short-answers.eval.jsonl"});
  old.complete(privately() + Strings{"model.path=" + (plain.folder / "model").string()});
  for (const Job* job : {&plain, &old}) fs::remove(job->folder / "model/prefopt.json");
  fs::copy("tests/fixtures/format-1/privacy.json", old.folder / "model",
           fs::copy_options::overwrite_existing);
  const std::string copy = exported(old, {});
  CHECK_THAT(last.complete(privately() + Strings{"model.path=" + copy,
                                                 "model.reference=" + (plain.folder / "model").string()}),
             ContainsSubstring("model, which prefopt trained without privacy"));
  check_no_total(last.folder, 2);
  CHECK_THAT(last.summary()["privacy"]["earlier_runs"].dump(), ContainsSubstring("1.2384941728772612"));

  write_file(copy + "/privacy.json",
             replace_all(contents(copy + "/privacy.json"), "\"steps\": 3", "\"steps\": 1"));
  const Outcome damaged = Job().train(privately() + Strings{"model.path=" + copy});
  CHECK(damaged.status == 2);
  CHECK_THAT(damaged.err, ContainsSubstring("model.path: the privacy ledger is damaged"));
  fs::remove(last.folder / "model/privacy.json");
  CHECK_THAT(Job().train(privately() + Strings{"model.path=" + (last.folder / "model").string()}).err,
             ContainsSubstring("is of a private run but has no privacy.json"));
}

TEST_CASE("a ledger and notes of format 2 still open") {
  // A private adapter of 3 steps, on a model that had 3 private steps and before them a plain run.
  const Job job;
  const std::string adapter = job.scratch.path("adapter");
  fs::copy("tests/fixtures/format-2/private-adapter", adapter);
  // That model is not kept, so the tiny one stands in for it.
  Json notes = read_json_object(adapter + "/prefopt.json");
  notes.erase("base_digest");
  write_file(adapter + "/prefopt.json", notes.dump());
  job.complete(privately() + Strings{"model.adapter=" + adapter});
  check_no_total(job.folder, 3);
}

std::string with_users(const Scratch& scratch, const std::string& source, int first) {
  std::string rows;
  for (int number = first; Json row : json_lines(contents(source))) {
    row["user"] = number++;
    rows += row.dump() + "\n";
  }
  return scratch.write(fmt::format("from-{}.jsonl", first), rows);
}

TEST_CASE("runs that protect other units have no total", "[slow]") {
  const Job first, second;
  first.complete(privately());
  CHECK_THAT(second.complete(privately() + Strings{"model.path=" + (first.folder / "model").string(),
                                                   "privacy.unit_column=user",
                                                   "data.train=" + with_users(second.scratch, kOwnRows, 0)}),
             ContainsSubstring("no total ε covers"));
  CHECK(second.summary()["privacy"]["total_epsilon"].is_null());
  CHECK_THAT(contents(second.folder / "model/README.md"), ContainsSubstring("all the rows of any one user"));
}

TEST_CASE("held-out rows may not be those of the private people", "[slow]") {
  const Job job;
  const std::string held_out = "configs/data/short-answers.eval.jsonl";
  const Strings by_user =
      privately() + Strings{"privacy.unit_column=user", "data.train=" + with_users(job.scratch, kOwnRows, 0)};
  const Outcome shared = job.train(by_user + Strings{"data.eval=" + with_users(job.scratch, held_out, -3)});
  CHECK(shared.status == 2);
  CHECK_THAT(shared.err,
             ContainsSubstring("row 4 of") && ContainsSubstring("that the private rows have too"));
  CHECK_THAT(
      job.train(privately() + Strings{"data.eval=" + job.scratch.write("copy.jsonl", contents(kOwnRows))})
          .err,
      ContainsSubstring("is also among the private rows"));
  job.complete(by_user + Strings{fmt::format("data.eval=[\"{}\", {}]",
                                             with_users(job.scratch, held_out, 1000), held_out)});
}

TEST_CASE("a resumed run is refused private rows in data.eval too, and told how to train on", "[slow]") {
  // The checkpoint knows only the count of private rows, so one of them can be swapped for a held-out one.
  const Job job;
  const std::string held_out = "configs/data/short-answers.eval.jsonl";
  const std::string rows = contents(kOwnRows);
  const Strings settings =
      privately() + Strings{"data.train=" + job.scratch.write("rows.jsonl", rows), "data.eval=" + held_out};
  job.complete(settings);
  fs::remove(job.folder / "summary.json");
  job.scratch.write("rows.jsonl", json_lines(contents(held_out))[0].dump() + rows.substr(rows.find('\n')));
  for (const char* words : {"is also among the private rows", "To train on from its weights"})
    job.check_refused(settings, words);
}

}  // namespace
}  // namespace prefopt::test
