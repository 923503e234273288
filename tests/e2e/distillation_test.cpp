// Distillation through the binary. tests/parity compares it with TRL.

#include <csignal>

#include "base/text/unicode.h"
#include "support/job.h"

namespace prefopt::test {
namespace {

/// A teacher with the tiny model's tokens, another width, and a padded vocabulary.
const std::string& teacher_folder() {
  static const Job job;
  static const std::string folder = [] {
    job.complete(
        {"model.path=" + job.scratch.copy_model(
                             "wide", {{"hidden_size", 48}, {"vocab_size", 512}, {"initializer_range", 0.1}}),
         "model.random_weights=true", "training.max_steps=1", "data.eval=null",
         "data.train=" +
             job.scratch.write("rows.jsonl", R"({"prompt": "Yes?", "chosen": "Yes.", "rejected": "No."})")});
    return (job.folder / "model").string();
  }();
  return folder;
}

/// The settings of one kind of distillation: "answers", "samples", "system" or "system on samples".
Strings distilling(const std::string& kind) {
  static const Scratch scratch;
  Strings settings{"objective.algo=distill", "training.learning_rate=3e-3", "output.check_prompts=0",
                   "data.max_rows=24"};
  if (kind.ends_with("samples"))
    settings = settings + Strings{"objective.on_policy=true", "online.max_tokens=10"};
  if (!kind.starts_with("system")) return settings + Strings{"model.teacher=" + teacher_folder()};
  return settings +
         Strings{"model.teacher=self", "model.path=" + teacher_folder(), "lora.rank=4",
                 "model.teacher_system=" +
                     scratch.write("system.txt", "Answer in one short word.\r\nNever explain.\r\n")};
}

std::string counting_rows(int count) {
  std::string rows;
  for (int row = 0; row < count; ++row)
    rows += fmt::format("{{\"prompt\": \"Say {0}\", \"completion\": \"{0}\"}}\n", row);
  return rows;
}

Json evaluation_of(const Job& job, const Strings& settings) {
  const Outcome outcome =
      run_prefopt(Strings{"eval", kTinyConfig, "--json", "output.dir=" + job.folder.string()} + settings);
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  return Json::parse(outcome.out);
}

TEST_CASE("a student nears its teacher on held-out rows, as `eval` finds too") {
  const Strings settings = distilling(GENERATE("answers", "samples", "system", "system on samples")) +
                           Strings{"training.max_steps=12"};
  CAPTURE(settings);
  const Job job;
  job.complete(settings);
  const Json before = job.summary()["initial_metrics"], after = job.summary()["final_metrics"];
  CHECK(after["eval_loss"] < before["eval_loss"]);
  CHECK(after["eval_kl"] < before["eval_kl"]);
  CHECK((after["eval_agreement"] >= 0 && after["eval_agreement"] <= 1));
  CHECK_THAT(contents(job.folder / "report.html"), ContainsSubstring("Agreement with the teacher"));
  CHECK(std::abs(evaluation_of(job, settings)["eval_loss"].get<double>() / after["eval_loss"].get<double>() -
                 1) < 1e-3);
}

TEST_CASE("distillation gives the same update however a step is cut, and on any ranks", "[slow]") {
  const Strings settings =
      distilling(GENERATE("answers", "samples", "system")) +
      Strings{"training.optimizer=sgd", "training.learning_rate=0.1", "training.max_steps=2"};
  const Job usual, start;
  usual.complete(settings);
  start.complete(settings + Strings{"training.learning_rate=0"});
  for (const Strings& changes : {Strings{"training.share_prefix=false", "training.micro_batch_tokens=90",
                                         "training.fused_kernels=false"},
                                 Strings{"distributed.processes=3", "training.padding=longest"},
                                 Strings{"distributed.processes=2", "distributed.shard=full"}}) {
    CAPTURE(settings, changes);
    const Job job;
    job.complete(settings + changes);
    CHECK(update_error(job.weights(), usual.weights(), start.weights()) < 1e-3);
    CHECK(std::abs(job.metrics().back()["eval_loss"].get<double>() -
                   usual.metrics().back()["eval_loss"].get<double>()) < 1e-4);
  }
}

TEST_CASE("a resumed distillation is the unbroken one") {
  const Strings settings = distilling(GENERATE("answers", "samples", "system")) +
                           Strings{"training.max_steps=6", "output.save_steps=4", "output.eval_steps=2"};
  CAPTURE(settings);
  const Job unbroken, job;
  unbroken.complete(settings);
  fs::copy(unbroken.folder, job.folder, fs::copy_options::recursive);
  for (const char* name : {"summary.json", "model", "adapter"}) fs::remove_all(job.folder / name);
  CHECK_THAT(job.complete(settings), ContainsSubstring("step-000004"));
  CHECK((job.weights() == unbroken.weights()));
  CHECK(job.results() == unbroken.results());
}

TEST_CASE("a resume runs the teacher only on the rows that are left") {
  const Job job;

  const Strings settings =
      distilling("answers") + Strings{"data.train=" + job.scratch.write("rows.jsonl", counting_rows(400)),
                                      "data.max_rows=null",
                                      "data.eval=null",
                                      "training.effective_batch_size=100",
                                      "training.max_steps=4",
                                      "output.save_steps=3",
                                      "--profile"};
  const auto batches = [&] {
    job.complete(settings);
    return job.summary()["profile"]["phases"]["teacher"]["calls"];
  };
  CHECK(batches() == 4);
  const std::vector<float> unbroken = job.weights();
  for (const char* name : {"summary.json", "model"}) fs::remove_all(job.folder / name);
  CHECK(batches() == 2);
  CHECK((job.weights() == unbroken));
}

TEST_CASE("a stopped run keeps the teacher's states, and computes only the missing or damaged ones",
          "[slow]") {
  const Job unbroken, job;
  const Strings settings =
      GENERATE(distilling("answers"), distilling("system") + Strings{"distributed.processes=2"}) +
      Strings{"data.train=" + job.scratch.write("rows.jsonl", counting_rows(1500)),
              "data.max_rows=null",
              "data.eval=null",
              "training.effective_batch_size=10",
              "training.max_steps=150",
              "--profile"};
  CAPTURE(settings);
  const auto computed = [](const Job& of) { return of.summary()["profile"]["phases"]["teacher"]["calls"]; };
  unbroken.complete(settings);

  Process run(job.command(settings));
  run.await("step 1/150");
  ::kill(run.pid(), SIGTERM);
  REQUIRE(run.finish().status == 75);
  const fs::path archive = job.folder / "checkpoints/teacher-states";
  const std::vector<fs::path> files(fs::directory_iterator(archive), {});
  REQUIRE(files.size() == computed(unbroken));
  CHECK((fs::status(files[0]).permissions() & fs::perms::others_read) == fs::perms::none);

  // One copy resumes as it is. In the other, every file is cut short, changed or gone.
  const Job damaged;
  fs::copy(job.folder, damaged.folder, fs::copy_options::recursive);
  for (size_t index = 0; const fs::path& file : files) {
    const fs::path copy = damaged.folder / "checkpoints/teacher-states" / file.filename();
    std::string bytes = contents(copy);
    bytes[bytes.size() / 2] ^= 1;
    write_file(copy, index % 3 == 0 ? bytes : contents(file).substr(0, 100));
    if (index++ % 3 == 2) fs::remove(copy);
  }
  for (const Job* resumed : {&job, &damaged}) {
    resumed->complete(settings);
    CHECK(resumed->summary()["profile"]["phases"].contains("teacher") == (resumed == &damaged));
    CHECK((resumed->weights() == unbroken.weights()));
    CHECK_FALSE(fs::exists(resumed->folder / "checkpoints/teacher-states"));
  }
}

TEST_CASE("a signal while the teacher runs keeps its states so far, unless the run is private", "[slow]") {
  const Job unbroken, job, secret;
  const Strings settings =
      distilling("answers") + Strings{"data.train=" + job.scratch.write("rows.jsonl", counting_rows(8000)),
                                      "data.max_rows=null",
                                      "data.eval=null",
                                      "training.effective_batch_size=1000",
                                      "training.max_steps=8",
                                      "training.share_prefix=false",
                                      "training.micro_batch_tokens=256",
                                      "--profile"};
  const auto stop = [&](const Job& own, const Strings& all) {
    Process run(own.command(all), {"TMPDIR=" + own.scratch.path()});
    // The nameless file of states shows when the first few batches are done.
    wait_until([&] {
      std::error_code closed;
      return std::ranges::any_of(
          fs::directory_iterator(fmt::format("/proc/{}/fd", run.pid())), [&](const fs::path& file) {
            const auto bytes = fs::file_size(file, closed);
            return !closed && bytes > 500'000 &&
                   fs::read_symlink(file, closed).string().starts_with(own.scratch.path("prefopt-"));
          });
    });
    ::kill(run.pid(), SIGTERM);
    const Outcome outcome = run.finish();
    REQUIRE(outcome.status == 75);
    return outcome.err;
  };
  const auto computed = [](const Job& of) {
    return of.summary()["profile"]["phases"]["teacher"]["calls"].get<int64_t>();
  };
  CHECK_THAT(stop(job, settings), ContainsSubstring("stopped on request before the first step"));
  const int64_t saved = std::distance(fs::directory_iterator(job.folder / "checkpoints/teacher-states"), {});
  CHECK(saved > 0);
  job.complete(settings);
  unbroken.complete(settings);
  CHECK(computed(job) == computed(unbroken) - saved);
  CHECK((job.weights() == unbroken.weights()));

  CHECK_THAT(stop(secret, Strings(settings.begin(), settings.end() - 1) +
                              Strings{"privacy.dp_enabled=true", "data.max_length=64"}),
             ContainsSubstring("before any new work"));
  CHECK_FALSE(fs::exists(secret.folder / "checkpoints"));
}

TEST_CASE("a resume is refused if the teacher's config has changed") {
  const Job job;
  const Strings settings = distilling("answers") + Strings{"training.max_steps=3", "output.save_steps=2",
                                                           "model.teacher=" + job.scratch.path("teacher")};
  fs::copy(teacher_folder(), job.scratch.path("teacher"));
  job.complete(settings);
  for (const char* name : {"summary.json", "model"}) fs::remove_all(job.folder / name);
  Json config = read_json_object(job.scratch.path("teacher/config.json"));
  config["rms_norm_eps"] = 0.1;
  write_file(job.scratch.path("teacher/config.json"), config.dump());
  job.check_refused(settings, "other contents of the teacher's config.json");
}

TEST_CASE("training a baked adapter further keeps its teacher") {
  const Job job;
  job.complete(distilling("system") + Strings{"training.max_steps=1"});
  job.check_refused(distilling("system") + Strings{"training.max_steps=2"},
                    "model.teacher=" + teacher_folder());
}

TEST_CASE("rows of prompts alone are sampled, with the reverse KL") {
  const Job job;
  const std::string rows =
      job.scratch.write("prompts.jsonl", "{\"prompt\": \"Say why\"}\n{\"prompt\": \"Say how\"}\n");
  CHECK_THAT(job.complete({"model.teacher=" + teacher_folder(), "objective.algo=auto", "data.train=" + rows,
                           "data.eval=null", "training.max_steps=1", "online.max_tokens=5",
                           "output.check_prompts=0"}),
             ContainsSubstring("since the rows are only prompts") && ContainsSubstring("by reverse KL"));
  CHECK(json_lines(contents(job.folder / "rollouts.jsonl")).size() == 2);
  CHECK_THAT(contents(job.folder / "config.yaml"), ContainsSubstring("on_policy: true"));
}

TEST_CASE("private distillation without noise or clipping follows the mean of its rows") {
  // With one row in all, that is the loss of a run that is not private.
  const Strings settings =
      distilling(GENERATE("answers", "system")) +
      Strings{"data.max_rows=1",         "data.eval=null",         "training.effective_batch_size=1",
              "training.max_steps=2",    "training.optimizer=sgd", "training.learning_rate=0.1",
              "training.max_grad_norm=0"};
  const Job open, start, job, secret;
  open.complete(settings);
  start.complete(settings + Strings{"training.learning_rate=0"});
  job.complete(settings + Strings{"privacy.dp_enabled=true", "privacy.noise_multiplier=0",
                                  "privacy.insecure_seed=1", "privacy.per_sample_max_grad_norm=1e9"});
  CHECK(update_error(job.weights(), open.weights(), start.weights()) < 1e-3);
  secret.complete(settings + Strings{"privacy.dp_enabled=true", "model.chat_template=chatml",
                                     "data.max_rows=24", "training.effective_batch_size=4"});
  CHECK_FALSE(secret.metrics().back().contains("kl"));
  CHECK(secret.summary()["privacy"]["epsilon"] <= 8);
}

TEST_CASE("private distillation clips each row alone") {
  // Every row is drawn, and every gradient is clipped. So one step moves the adapter by the mean of the rows'
  // own steps.
  const Scratch scratch;
  const std::vector<Json> rows = json_lines(contents(kOwnRows));
  const auto train = [&](const std::string& lines, int count) {
    const Job job;
    job.complete(
        distilling("system") +
        Strings{"data.train=" + scratch.write("rows.jsonl", lines), "data.eval=null", "training.max_steps=1",
                fmt::format("training.effective_batch_size={}", std::max(count, 1)), "training.optimizer=sgd",
                count > 0 ? "training.learning_rate=100" : "training.learning_rate=0",
                "privacy.dp_enabled=true", "privacy.noise_multiplier=0", "privacy.insecure_seed=1",
                "privacy.per_sample_max_grad_norm=1e-3"});
    return job.weights();
  };
  const std::string first = rows[0].dump() + "\n", second = rows[1].dump() + "\n";
  const std::vector<float> start = train(first, 0), one = train(first, 1), other = train(second, 1);
  std::vector<float> mean(start.size());
  double squares = 0;
  for (size_t index = 0; index < start.size(); ++index) {
    mean[index] = (one[index] + other[index]) / 2;
    squares += std::pow(one[index] - start[index], 2);
  }
  CHECK(std::abs(std::sqrt(squares) - 100 * 1e-3) < 1e-4);
  CHECK(update_error(train(first + second, 2), mean, start) < 1e-3);
}

TEST_CASE("a teacher that cannot teach is refused with the cause") {
  const Job job;
  const Strings usual = distilling("answers");
  const auto with_change = [&](const char* name, const char* file, const std::string& from,
                               const std::string& to) {
    const fs::path folder = job.scratch.copy_model(name);
    write_file(folder / file, replace_all(contents(folder / file), from, to));
    return usual + Strings{"model.teacher=" + folder.string()};
  };
  job.check_refused(with_change("tokens", "tokenizer.json", "<|im_start|>", "<|turn|>"),
                    "has other tokens than the student");
  job.check_refused(with_change("ending", "chat_template.jinja", "<|im_end|>", "</s>"),
                    "would learn never to stop");
  job.check_refused(
      usual + Strings{"model.teacher=" + job.scratch.copy_model("short", {{"max_position_embeddings", 20}})},
      "set data.max_length=20");
  const std::string odd =
      job.scratch.write("odd.jsonl", R"({"prompt": "Hi", "teacher_text": "Hello to you, too."})");
  job.check_refused(usual + Strings{"data.train=" + odd}, "the column \"teacher_text\" may hold answers");
  job.check_refused({"objective.algo=distill"}, "needs model.teacher");
  job.check_refused({"objective.algo=distill", "model.teacher=self"}, "model.teacher_system");
  job.check_refused({"objective.algo=sft", "model.teacher=" + teacher_folder()},
                    "set objective.algo to distill");
  job.check_refused(usual + Strings{"online.max_tokens=9"}, "set objective.on_policy=true");
  job.check_refused(distilling("samples") + Strings{"privacy.dp_enabled=true"},
                    "distil on rows that have answers");
  const std::string rows =
      job.scratch.write("rows.jsonl", R"({"system": "Be kind.", "prompt": "Hi", "completion": "Hello"})");
  job.check_refused(distilling("system") + Strings{"data.train=" + rows, "data.eval=null"},
                    "row 1 of data.train has a system prompt");
}

}  // namespace
}  // namespace prefopt::test
