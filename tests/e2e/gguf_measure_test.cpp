// GGUF files in prefopt itself, and what an export says that they keep of a run's training.

#include <regex>

#include "support/job.h"

namespace prefopt::test {
namespace {

/// A DPO run on a model that is wide enough for the K types, and has learnt the rows.
struct WideJob : Job {
  explicit WideJob(const Strings& overrides) {
    if (!PREFOPT_GGUF) SKIP("this build writes no GGUF");
    const std::string shape = scratch.copy_model("shape", {{"hidden_size", 256},
                                                           {"intermediate_size", 256},
                                                           {"num_hidden_layers", 1},
                                                           {"head_dim", 64},
                                                           {"num_key_value_heads", 4}});
    complete({"model.path=" + shape, "model.random_weights=true", "objective.algo=sft",
              "training.max_steps=40", "output.dir=" + scratch.path("first")});
    // A copy does not know which rows it has seen, so a private run may start from it.
    REQUIRE(run_prefopt({"export", scratch.path("first"), scratch.path("base")}).status == 0);
    complete(Strings{"model.path=" + scratch.path("base"), "training.max_steps=10"} + overrides);
  }

  [[nodiscard]] Outcome export_as(const std::string& type, const Strings& flags = {}) const {
    return run_prefopt(Strings{"export", folder, file, "--gguf", type} + flags);
  }
  [[nodiscard]] double held_out_loss(const Strings& flags) const {
    const Outcome outcome = run_prefopt(Strings{"eval", folder, "--json"} + flags);
    CAPTURE(outcome.err);
    REQUIRE(outcome.status == 0);
    return parse_json(outcome.out).at("eval_loss");
  }

  std::string file = scratch.path("out/m.gguf");
};

std::string captured_in(const std::string& text, const char* pattern) {
  std::smatch match;
  CAPTURE(text, pattern);
  REQUIRE(std::regex_search(text, match, std::regex(pattern)));
  return match[1];
}

TEST_CASE("an export gives the share of the gain that eval finds in the file") {
  const WideJob job({"training.learning_rate=5e-5"});
  const Outcome outcome = job.export_as("q4_k_m");
  const double share = std::stod(captured_in(outcome.out, "the file keeps (-?\\d+)%"));
  // DPO's loss starts at ln 2.
  const double trained = job.held_out_loss({}), exported = job.held_out_loss({"--model", job.file});
  CHECK(exported != trained);
  CHECK(std::abs(share - 100 * (std::log(2) - exported) / (std::log(2) - trained)) <= 0.5);
  CHECK_THAT(outcome.out, ContainsSubstring("importance matrix"));

  const std::string chosen = contents(job.file);
  fs::remove(job.file);
  CHECK_THAT(job.export_as("q4_k_m", {"--no-imatrix"}).out, !ContainsSubstring("importance matrix"));
  CHECK((contents(job.file) == chosen) == (outcome.out.find("it has no importance") != std::string::npos));
}

TEST_CASE("a type that drowns a small update is refused, and the one that the error names is written") {
  const WideJob job({"training.learning_rate=1e-7"});
  const Outcome refused = job.export_as("q4_k_m");
  CHECK(refused.status == 2);
  CHECK(snapshot(job.scratch.path("out")).empty());
  REQUIRE(job.export_as(captured_in(refused.err, "use --gguf (\\w+)")).status == 0);
  const double trained = job.held_out_loss({});
  CHECK(std::abs(job.held_out_loss({"--model", job.file}) - trained) <= (std::log(2) - trained) / 2);
  fs::remove(job.file);
  CHECK(job.export_as("q4_k_m", {"--no-measure"}).status == 0);
}

TEST_CASE("a private run's rows do not shape its file") {
  const WideJob job(
      {"privacy.dp_enabled=true", "privacy.noise_multiplier=0.01", "training.learning_rate=1e-4"});
  const Outcome outcome = job.export_as("q4_k_m");
  CAPTURE(outcome.err);
  CHECK_THAT(outcome.out, ContainsSubstring("the file keeps") && !ContainsSubstring("importance matrix"));
  const std::string measured = contents(job.file);
  fs::remove(job.file);
  REQUIRE(job.export_as("q4_k_m", {"--no-measure"}).status == 0);
  CHECK((contents(job.file) == measured));
}

TEST_CASE("a file that cannot be measured is written with a warning") {
  if (!PREFOPT_GGUF) SKIP("this build writes no GGUF");
  const Job job;
  const std::string rows =
      job.scratch.write("held-out.jsonl", contents("configs/data/short-answers.eval.jsonl"));
  job.complete({"training.max_steps=1", "data.eval=" + (GENERATE(true, false) ? rows : "null")});
  fs::remove(rows);
  const Outcome outcome = run_prefopt({"export", job.folder, job.scratch.path("m.gguf"), "--gguf", "q4_k_m"});
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.err, ContainsSubstring("warning: the file is not measured"));
}

// An f32 export of tests/fixtures/untied-model, which is never written again.
constexpr const char* kStoredGguf = "tests/fixtures/format-1/untied-model.gguf";

TEST_CASE("a stored GGUF file answers as the model that it was made from") {
  if (!PREFOPT_GGUF) SKIP("this build reads no GGUF");
  const Scratch scratch;
  const fs::path source = scratch.copy_model("source");
  fs::copy("tests/fixtures/untied-model", source,
           fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  const Strings asked{"--prompt", "Größe?", "--max-tokens", "12", "--json"};
  const auto answer = [&](const std::string& model) {
    return parse_json(run_prefopt(Strings{"generate", model} + asked).out).at("token_ids");
  };
  CHECK(answer(kStoredGguf).size() == 12);
  CHECK(answer(kStoredGguf) == answer(source));
  CHECK(
      run_prefopt(Strings{"compare", source, kStoredGguf, "-o", scratch.path("page.html")} + asked).status ==
      0);
  CHECK_THAT(run_prefopt({"eval", kStoredGguf}).err, ContainsSubstring("prefopt eval RUN --model"));
}

TEST_CASE("a damaged or foreign GGUF file is refused") {
  if (!PREFOPT_GGUF) SKIP("this build reads no GGUF");
  const Scratch scratch;
  const std::string whole = contents(kStoredGguf);
  const auto flipped = [&](size_t at) {
    std::string bytes = whole;
    bytes[at] ^= 1;
    return bytes;
  };
  for (const auto& [bytes, words] : {std::pair<std::string, std::string>{"", "not a GGUF file"},
                                     {"version https://git-lfs", "not a GGUF file"},
                                     {flipped(whole.find("prefopt")), "another program"},
                                     {whole.substr(0, whole.size() - 1), "damaged or cut off"},
                                     {flipped(8), "damaged or cut off"},
                                     {flipped(whole.size() / 2), "damaged or cut off"}}) {
    const Outcome outcome = run_prefopt({"generate", scratch.write("m.gguf", bytes), "--prompt", "Hi"});
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, ContainsSubstring(words));
  }
}

}  // namespace
}  // namespace prefopt::test
