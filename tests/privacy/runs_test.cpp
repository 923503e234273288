// Private runs of the binary: with real keys, on several ranks, and killed.

#include <ATen/ops/fft_irfft.h>
#include <ATen/ops/fft_rfft.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <csignal>
#include <regex>

#include "base/crypto/hash.h"
#include "base/random.h"
#include "base/text/unicode.h"
#include "config/batch_size.h"
#include "config/options/config_file.h"
#include "support/job.h"
#include "support/tensors.h"
#include "train/privacy/accountant.h"

namespace prefopt::test {
namespace {

Strings enabled() { return {"privacy.dp_enabled=true"}; }

Json ledger_of(const Job& job) { return read_json_object(job.folder / "privacy.json"); }

/// The largest correlation of two series at any shift, in deviations of what chance gives.
double largest_correlation(const at::Tensor& one, const at::Tensor& other) {
  const int64_t size = 2 * one.numel();
  const at::Tensor shifts = at::fft_irfft(at::fft_rfft(one, size) * at::fft_rfft(other, size).conj(), size);
  return (shifts.slice(0, one.is_same(other) ? 1 : 0).abs().max() / one.norm() / other.norm())
             .item<double>() *
         std::sqrt(one.numel());
}

TEST_CASE("the noise is σC/B on any ranks, and never repeats between shards, steps, runs or resumes",
          "[slow]") {
  // The noise is all of the update. Two units a step leave ranks idle.
  const Strings common = enabled() + Strings{"privacy.noise_multiplier=10000",
                                             "privacy.per_sample_max_grad_norm=1e-6",
                                             "data.eval=null",
                                             "training.optimizer=sgd",
                                             "training.learning_rate=1",
                                             "training.lr_scheduler=constant",
                                             "training.effective_batch_size=2",
                                             "training.max_steps=2",
                                             "output.save_steps=1"};
  std::vector<at::Tensor> noises;
  const auto weights_at = [](const Job& job, int step) {
    return at::tensor(weights_in(job.folder / fmt::format("checkpoints/step-{:06}", step))).to(at::kDouble);
  };
  for (const Strings& ranks : {Strings{}, Strings{"distributed.processes=3"},
                               Strings{"distributed.processes=4", "distributed.shard=optimizer"}}) {
    const Job job;
    job.complete(common + ranks);
    noises.push_back(weights_at(job, 1) - at::tensor(weights_in(kTinyModel)));
    noises.push_back(weights_at(job, 2) - weights_at(job, 1));
    // The checkpoint has each rank's rows, and the model is the first rank's replica.
    CHECK(weights_at(job, 2).equal(at::tensor(job.weights()).to(at::kDouble)));
    for (const char* name : {"summary.json", "checkpoints/step-000002"}) fs::remove_all(job.folder / name);
    job.complete(common + ranks);
    noises.push_back(weights_at(job, 2) - weights_at(job, 1));
    CHECK(ledger_of(job)["steps"] == 3);
  }
  for (size_t one = 0; one < noises.size(); ++one) {
    CHECK(std::abs(noises[one].std().item<double>() / (0.01 / 2) - 1) < 0.02);
    for (size_t other = 0; other <= one; ++other) CHECK(largest_correlation(noises[one], noises[other]) < 7);
  }
}

TEST_CASE("ranks and resumes change a private update by rounding alone", "[slow]") {
  const Job alone, job;
  std::string rows;
  for (int number = 0; Json row : json_lines(contents(kOwnRows))) {
    row["user"] = number++ % 29;
    rows += row.dump() + "\n";
  }
  const std::string start = GENERATE(kTinyModel, "tests/fixtures/peft-adapter");
  const Strings common =
      enabled() + Strings{"privacy.insecure_seed=5",
                          "privacy.noise_multiplier=0",
                          "privacy.unit_column=user",
                          "data.train=" + job.scratch.write("rows.jsonl", rows),
                          "training.effective_batch_size=3",
                          "training.optimizer=sgd",
                          "training.learning_rate=0.1",
                          "training.max_steps=5",
                          "output.save_steps=3",
                          (start == kTinyModel ? "model.path=" : "model.adapter=") + start};
  alone.complete(common);
  job.complete(common + Strings{"distributed.processes=3", "distributed.shard=optimizer"});
  CHECK(update_error(job.weights(), alone.weights(), weights_in(start)) < 1e-3);
  // The resume must score with the starting model, not with the checkpoint's.
  for (const char* name : {"summary.json", "checkpoints/step-000005"}) fs::remove_all(job.folder / name);
  job.complete(common + Strings{"distributed.processes=2"});
  CHECK(update_error(job.weights(), alone.weights(), weights_in(start)) < 1e-3);
  CHECK(std::abs(job.metrics().back()["eval_loss"].get<double>() -
                 alone.metrics().back()["eval_loss"].get<double>()) < 1e-4);
  CHECK(ledger_of(job)["private"] == false);
  CHECK(ledger_of(job)["units"] == 29);
}

TEST_CASE("after a kill at any moment ε covers every step released, and the run ends within its target",
          "[slow]") {
  constexpr int kSteps = 40;
  const Strings settings =
      enabled() + Strings{"privacy.epsilon=2", fmt::format("training.max_steps={}", kSteps),
                          "output.save_steps=4", "data.eval=null"};
  const Job job;
  Random random(1, 0);
  int64_t released = 0;
  const auto check_ledger = [&](const std::string& log) {
    const std::regex step("\nstep \\d+/");
    released += std::distance(std::sregex_iterator(log.begin(), log.end(), step), std::sregex_iterator());
    const Json ledger = ledger_of(job);
    CHECK(ledger["steps"] >= released);
    CHECK(
        ledger["epsilon"] >=
        Accountant(ledger["delta"]).epsilon({{ledger["sample_rate"], ledger["noise_multiplier"], released}}) -
            1e-9);
    CHECK(ledger["epsilon"] <= 2);
  };
  for (int kill = 0; kill < 6; ++kill) {
    Process run(job.command(settings));
    run.await("\nstep ");
    sleep_for(1e-6 * static_cast<double>(random.below(80'000)));
    ::kill(run.pid(), SIGKILL);
    check_ledger(run.finish().err);
  }
  const std::string log = job.complete(settings);
  check_ledger(log);
  CHECK_THAT(log, ContainsSubstring("lost or overwritten, so the run ends after step"));
  CHECK(ledger_of(job)["steps"] == kSteps);
  CHECK(job.summary()["steps"] < kSteps);
  CHECK(job.metrics().back()["privacy/epsilon"] == ledger_of(job)["epsilon"]);
  CHECK(contents(job.folder / "model/privacy.json") == contents(job.folder / "privacy.json"));
}

TEST_CASE("nothing resets the ledger", "[slow]") {
  const Job job;
  const Strings settings = enabled() + Strings{"training.max_steps=3", "output.save_steps=2", "lora.rank=2"};
  job.complete(settings + Strings{"privacy.epsilon=1"});
  for (const fs::path& source : {job.folder, job.folder / "checkpoints/step-000002"}) {
    const Scratch scratch;
    REQUIRE(run_prefopt({"export", source, scratch.path(), "--merge"}).status == 0);
    CHECK(read_json_object(scratch.path("privacy.json"))["steps"] == (source == job.folder ? 3 : 2));
  }
  const auto refuses = [&](const Strings& more, const std::string& message) {
    job.check_refused(settings + more, message);
  };
  const std::string overwrite = "output.overwrite=true";
  refuses({overwrite, "privacy.epsilon=1"}, "one more would pass privacy.epsilon");
  refuses({overwrite, "privacy.dp_enabled=false"}, "never reset");
  refuses({overwrite, "privacy.insecure_seed=1"}, "cannot share it");
  // A kill in the last evaluation costs no step, though the budget is spent.
  const std::vector<float> trained = job.weights();
  fs::remove(job.folder / "summary.json");
  job.complete(settings + Strings{"privacy.epsilon=1"});
  CHECK((job.weights() == trained));
  fs::remove(job.folder / "summary.json");
  refuses({"privacy.epsilon=1", "data.eval=null"}, "data.eval (was");
  refuses({"privacy.epsilon=2"}, "privacy.epsilon (was 1.0, now 2.0)");
  refuses({"privacy.epsilon=1", "privacy.per_sample_max_grad_norm=2"},
          "privacy.per_sample_max_grad_norm (was");
  const std::string text = contents(job.folder / "privacy.json");
  write_file(job.folder / "privacy.json", replace_all(text, "\"steps\": 3", "\"steps\": 2"));
  refuses({"privacy.epsilon=1"}, "the privacy ledger is damaged");
  fs::remove(job.folder / "privacy.json");
  refuses({"privacy.epsilon=1"}, "counts 0 steps, but the checkpoint has taken 3");

  // Format 1, which is never recorded again: 3 steps at q = 1/14 and ε = 1.
  fs::copy("tests/fixtures/format-1/privacy.json", job.folder);
  job.complete(settings + Strings{overwrite, "privacy.noise_multiplier=2"});
  const Json ledger = ledger_of(job);
  CHECK(ledger["steps"] == 6);
  CHECK(ledger["history"].size() == 2);
  CHECK(ledger["epsilon"] > 1.01);
}

TEST_CASE("two private data sets of one size leave the same folder and log, but for the weights", "[slow]") {
  const Job job;
  std::string other = R"({"prompt": "SECRET", "chosen": 7})"
                      "\n"
                      R"({"prompt": "SECRET", "chosen": "a", "rejected": "a"})"
                      "\n";
  for (int row = 2; row < 112; ++row)
    other +=
        Json{{"prompt", "SECRET " + std::string(row * size_t{9}, 'x')}, {"chosen", "yes"}, {"rejected", "no"}}
            .dump() +
        "\n";
  const Strings settings =
      enabled() + Strings{"data.train=" + job.scratch.path("rows.jsonl"),
                          "data.eval=null",
                          "data.on_bad_row=skip",
                          "data.max_length=200",
                          "training.max_steps=4",
                          "output.save_steps=3",
                          GENERATE("distributed.processes=1", "distributed.processes=2")};
  std::vector<std::map<std::string, std::string>> traces;
  for (const std::string& rows : {contents(kOwnRows), other}) {
    job.scratch.write("rows.jsonl", rows);
    const Strings variables{"PREFOPT_CACHE=" + job.scratch.path("cache")};
    const Outcome prepared = run_prefopt(Strings{"prepare", kTinyConfig} + settings, variables);
    const Outcome outcome = job.train(settings, variables);
    REQUIRE(outcome.status == 0);
    auto& trace = traces.emplace_back(snapshot(job.folder));
    trace["log"] = prepared.out + prepared.err + outcome.out + outcome.err;
    for (auto& [name, content] : trace) {
      // The statement has the digest of the noised weights, and the day.
      content = replace_all(content, sha256_of_file(job.folder / "model/model.safetensors"), "DIGEST");
      content = replace_all(content, job.summary().at("date").get<std::string>(), "DATE");
      content =
          name.ends_with(".safetensors") ? std::to_string(content.size())
          : name == "log" || name.ends_with("manifest.json")
              ? std::regex_replace(content, std::regex(R"re("(xxh128|checksum)": "\w+"| \([\d.]+ s\))re"), "")
              : content;
    }
    CHECK_THAT(trace.at("model/README.md"),
               ContainsSubstring("prefopt " PREFOPT_VERSION " made this statement on DATE") &&
                   ContainsSubstring("model.safetensors (DIGEST)"));
    fs::remove_all(job.folder);
    CHECK_FALSE(fs::exists(job.scratch.path("cache")));
  }
  REQUIRE(traces[0].size() == traces[1].size());
  for (const auto& [name, content] : traces[0]) CHECK(traces[1].at(name) == content);
  CHECK_THAT(traces[0]["log"], ContainsSubstring("at δ = 1e-05 for each row; noise multiplier σ = ") &&
                                   ContainsSubstring("sample rate q = 0.07143"));

  const Outcome stopped =
      job.train(settings + Strings{"data.on_bad_row=stop", "data.columns=[prompt, chosen, SECRET]"});
  CHECK_THAT(stopped.err,
             ContainsSubstring("rows.jsonl:1: this row cannot be used") && !ContainsSubstring("SECRET"));
  CHECK_THAT(run_prefopt(Strings{"inspect", kTinyConfig} + settings).out, ContainsSubstring("SECRET"));
}

TEST_CASE("what cannot be made private is refused with the reason", "[slow]") {
  const Job job;
  const std::string no_id =
      job.scratch.write("rows.jsonl", R"({"prompt": "a", "chosen": "b", "rejected": "c", "user": null})");
  for (const auto& [settings, message] : std::vector<std::pair<Strings, std::string>>{
           {{"privacy.epsilon=0"}, "privacy.epsilon cannot be"},
           {{"privacy.delta=1"}, "privacy.delta cannot be"},
           {{"privacy.delta=0.009"}, "at or above 1/n for the data's 112 rows"},
           {{"privacy.epsilon=8", "privacy.noise_multiplier=1"}, "each decide the other"},
           {{"privacy.noise_multiplier=0"}, "gives no privacy"},
           {{"training.effective_batch_size=113"}, "larger than the data's 112 rows"},
           {{"privacy.unit_column=user", "data.on_bad_row=skip"}, "no column \"user\"; name the one"},
           {{"privacy.unit_column=user", "data.train=" + no_id}, "must hold an id"},
           {{"privacy.unit_column=user",
             "data.train=" + job.scratch.write("rows.csv", "prompt,chosen,rejected,user\na,b,c,N/A\n")},
            "must hold an id"},
           {{"data.eval=null", "data.eval_fraction=0.1"}, "data.eval_fraction cannot be used"},
           {{std::string("data.eval=") + kOwnRows}, "is already among the private rows"},
           {{fmt::format("data.train=[{0}, ./{0}]", kOwnRows)}, "is already among the private rows"},
           {{fmt::format("data.train={{path: {}, rows: 50}}", kOwnRows)},
            "`rows` or `fraction` cannot be used"},
           {{"data.train=absent.jsonl"}, "absent.jsonl: cannot read"},
           {{"data.shuffle=false"}, "data.shuffle: false cannot be used"},
           {{"training.compile_model=true"}, "training.compile_model cannot be used"},
       }) {
    const Outcome outcome = job.train(enabled() + settings);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, ContainsSubstring(message));
    CHECK_FALSE(fs::exists(job.folder));
  }
  CHECK_THAT(job.train({"privacy.epsilon=3"}).err,
             ContainsSubstring("privacy.epsilon has no effect without privacy.dp_enabled"));
  CHECK_THAT(job.complete({"privacy.epsilon=3", "privacy.dp_enabled=false", "training.max_steps=1"}),
             ContainsSubstring("this run is not private"));
}

TEST_CASE("the cluster's private configs run as they are, in steps of 64", "[slow]") {
  const auto [name, family] = GENERATE(table<std::string, std::string>(
      {{"mistral", "mistral"}, {"smollm3", "smollm3"}, {"tinyllama", "llama"}}));
  const fs::path config = fs::absolute("slurm/configs/" + name + "-dp.yaml");
  CHECK(derive_batch_size(load_config(config).training).effective == 64);
  CHECK_THAT(contents("slurm/dp.sweep"), ContainsSubstring("\nslurm/configs/" + name + "-dp.yaml\n"));

  const Job job;
  const Outcome outcome = run_prefopt(
      {"train", config,
       "model.path=" + job.scratch.copy_model("model", {{"model_type", family}, {"architectures", nullptr}}),
       std::string("data.train=") + kOwnRows, "training.max_steps=2", "output.dir=" + job.folder.string()});
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  const Json adapter = read_json_object(job.folder / "adapter/adapter_config.json");
  CHECK((adapter["r"] == 32 && adapter["use_rslora"] == true && adapter["target_modules"].size() == 4));
  const Json ledger = read_json_object(job.folder / "adapter/privacy.json");
  CHECK((ledger["private"] == true && ledger["epsilon"] <= 8 && ledger["epsilon"] > 7.99));
  CHECK(ledger["sample_rate"] == 64.0 / 112);
}

}  // namespace
}  // namespace prefopt::test
