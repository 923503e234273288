// What saves work from one run to the next, and what shows where it goes. Nothing here is timed.

#include <cmath>

#include "support/job.h"

namespace prefopt::test {
namespace {

/// Runs that share one cache.
struct Sweep {
  /// Returns how many of its passes of the reference came from the cache.
  int hits(const Job& job, const Strings& settings = {}) const {
    const Outcome outcome =
        job.train(Strings{"training.max_steps=3"} + settings, {"PREFOPT_CACHE=" + scratch.path("cache")});
    CAPTURE(settings, outcome.err);
    REQUIRE(outcome.status == 0);
    int count = 0;
    for (size_t at = 0; (at = outcome.err.find("rows are cached", at + 1)) != std::string::npos;) ++count;
    return count;
  }

  Scratch scratch;
};

double gemm_operations(const Job& job) {
  const Json gemm = job.summary()["profile"]["ops"]["GEMM"];
  return gemm["flops"].get<double>() * gemm["seconds"].get<double>();
}

TEST_CASE("a sweep scores the reference once, and has the same bits as with no cache") {
  const Strings common = GENERATE(Strings(), Strings{"distributed.processes=2"},
                                  Strings{std::string("model.reference=") + kTinyModel});
  const Sweep sweep;
  CHECK(sweep.hits(Job(), common) == 0);
  const Strings other = common + Strings{"objective.beta=0.3", "training.learning_rate=1e-3"};
  const Job warm, cold;
  CHECK(sweep.hits(warm, other) == 2);
  CHECK(Sweep().hits(cold, other) == 0);
  CHECK(warm.results() == cold.results());
  CHECK((warm.weights() == cold.weights()));
}

TEST_CASE("whatever could change a score misses the cache") {
  const Sweep sweep;
  sweep.hits(Job());
  const std::string nudged = sweep.scratch.copy_model("nudged");
  std::string weights = contents(nudged + "/model.safetensors");
  weights[weights.size() - 4] ^= 1;
  sweep.scratch.write("nudged/model.safetensors", weights);
  for (const std::string& change :
       Strings{"model.path=" + nudged,
               "model.path=" + sweep.scratch.copy_model("other", {{"rms_norm_eps", 1e-3}}),
               "model.adapter=tests/fixtures/peft-adapter", "training.precision=bf16",
               "training.fused_kernels=false", "training.batch_size=2", "data.max_length=60"})
    CHECK(sweep.hits(Job(), {change}) == 0);
  CHECK(sweep.hits(Job(), {"training.seed=1"}) == 1);  // The evaluation's order is the same.
  CHECK(sweep.hits(Job(), {"lora.rank=2", "objective.algo=ipo"}) == 2);
}

TEST_CASE("a cache that cannot be written, or is damaged, costs only time") {
  const Sweep sweep;
  const Job first, second;
  sweep.hits(first);
  for (const fs::path& path : fs::directory_iterator(sweep.scratch.path("cache/references")))
    fs::resize_file(path, fs::file_size(path) - 8);
  CHECK(sweep.hits(second) == 0);
  CHECK(second.results() == first.results());
  CHECK(sweep.hits(Job()) == 2);
  fs::remove_all(sweep.scratch.path("cache/references"));
  sweep.scratch.write("cache/references", "a file");
  CHECK(sweep.hits(Job()) == 0);
}

TEST_CASE("the reference scores an answer once, however many steps it is in") {
  const Scratch scratch;
  const Strings ranked{"data.train=" + scratch.write("rows.jsonl", ranked_rows(4)), "data.eval=null",
                       "data.shuffle=false", "training.effective_batch_size=4", "--profile"};
  const Job with, without;
  with.complete(ranked);
  without.complete(ranked + Strings{"objective.algo=simpo"});
  // The steps run twelve answers to a prompt, each three times over. The reference runs four, and the prompt
  // three times.
  CHECK(gemm_operations(with) / gemm_operations(without) - 1 < 0.5 / 3);
  CHECK(with.metrics()[0]["rewards/margins"] == 0);
}

TEST_CASE("a profile accounts for the training time by phase and by op") {
  const Job job;
  const Outcome outcome =
      job.train({"--profile", "training.max_steps=2", "training.micro_batch_tokens=4096"});
  REQUIRE(outcome.status == 0);
  for (const char* name :
       {"reference", "forward", "backward", "update", "evaluation", "GEMM", "attention", "AdamW", "GFLOP/s"})
    CHECK_THAT(outcome.out, ContainsSubstring(name));
  const Json profile = job.summary()["profile"];
  // The phases are timed apart from `train_seconds` and from the ops, and lie within the first and around the
  // second.
  const auto seconds_of = [](const Json& table, const Strings& names) {
    double seconds = 0;
    for (const std::string& name : names) seconds += table.at(name).at("seconds").get<double>();
    return seconds;
  };
  const double in_steps = seconds_of(profile["phases"], {"collate", "forward", "loss", "backward", "reduce"});
  CHECK(in_steps <=
        job.summary()["train_seconds"].get<double>() - job.summary()["reference_seconds"].get<double>());
  double in_ops = 0;
  for (const Json& op : profile["ops"]) {
    CHECK(op["seconds"] > 0);
    in_ops += op["seconds"].get<double>();
  }
  CHECK(std::abs(in_ops - in_steps - seconds_of(profile["phases"], {"reference", "update"})) < 1e-6);

  // Each of the two steps is one micro-batch, which the reference scores too. Evaluation's ops are left out.
  // A layer has four projections, and the head of 509 tokens two parts. Each takes a GEMM in the reference,
  // one forward and two backward.
  constexpr int kLayers = 2;
  CHECK(profile["phases"]["forward"]["calls"] == 2);
  CHECK(profile["phases"]["backward"]["calls"] == 2);
  CHECK(profile["ops"]["attention"]["calls"] == 2 * 3 * kLayers);
  CHECK(profile["ops"]["GEMM"]["calls"] == 2 * 4 * (4 * kLayers + 2));

  const Job plain;
  plain.complete({"training.max_steps=2", "training.micro_batch_tokens=4096"});
  CHECK((plain.weights() == job.weights()));
  CHECK_FALSE(plain.summary().contains("profile"));
}

TEST_CASE("a private run takes no profile, no grouping and no cache") {
  const Job job;
  fs::create_directory(job.folder);
  job.check_refused({"privacy.dp_enabled=true", "--profile"}, "--profile cannot be used");
  job.check_refused({"privacy.dp_enabled=true", "data.group_by_prompt=true"}, "privacy.unit_column");
  const Sweep sweep;
  sweep.hits(job, {"privacy.dp_enabled=true"});
  CHECK_FALSE(fs::exists(sweep.scratch.path("cache/references")));
}

}  // namespace
}  // namespace prefopt::test
