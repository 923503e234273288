// Whole runs: against TRL's recorded ones, and against each other however a step is cut.

#include <cmath>

#include "config/options/config_file.h"
#include "model/device/gpu.h"
#include "run/train.h"
#include "support/tiny_model.h"

namespace prefopt::test {
namespace {

using Overrides = std::vector<std::string>;

at::Tensor update_of(const std::string& folder) {
  return (Model(folder).parameters.values() - Model().parameters.values()).to(at::kDouble);
}

struct Run {
  explicit Run(Overrides overrides, const Overrides& more = {}) {
    const Scratch scratch;
    overrides.insert(overrides.begin(), {"output.dir=" + scratch.path("run"), "training.device=cpu",
                                         "data.eval=null", "output.log_steps=1"});
    overrides.insert(overrides.end(), more.begin(), more.end());
    Group alone;
    summary = to_stored(train(load_config(kTinyConfig, overrides), alone));
    steps = json_lines(contents(scratch.path("run/metrics.jsonl")));
    update = update_of(scratch.path("run/model"));
  }

  [[nodiscard]] double distance_from(const at::Tensor& reference) const {
    return ((update - reference).norm() / reference.norm()).item<double>();
  }

  Json summary;
  std::vector<Json> steps;
  at::Tensor update;
};

TEST_CASE("losses, metrics and updates equal TRL's") {
  const Json recorded = read_json_object("tests/fixtures/trl-runs.json")["runs"][GENERATE(0, 1, 2)];
  const std::string name = recorded["name"];
  Overrides overrides{"data.shuffle=false"};
  for (const auto& [key, value] : recorded["settings"].items()) overrides.push_back(key + "=" + value.dump());
  const Run run(overrides);

  REQUIRE(run.steps.size() == recorded["steps"].size());
  CHECK(run.steps.front()["loss"].get<double>() - run.steps.back()["loss"].get<double>() > 0.5);
  for (size_t step = 0; step < run.steps.size(); ++step) {
    for (const auto& [key, value] : recorded["steps"][step].items()) {
      const double expected = value;
      CAPTURE(name, step, key, expected);
      CHECK(std::abs(run.steps[step].at(key).get<double>() - expected) <
            1e-4 * (key == "loss" ? 1 : std::max(1.0, std::abs(expected))));
    }
  }
  const Scratch scratch;
  const std::string theirs = scratch.copy_model("model");
  scratch.write("model/model.safetensors", contents("tests/fixtures/" + name + ".safetensors"));
  CHECK(run.distance_from(update_of(theirs)) < (name.ends_with("sgd") ? 1e-3 : 1e-2));
}

TEST_CASE("every way of cutting a step gives the same weights", "[slow]") {
  const std::string algo = GENERATE("dpo", "orpo", "sft");
  const bool sgd = GENERATE(true, false);
  // Thirteen rows in steps of six, so that a step is short; some answers are cut, and some are one token
  // long.
  const Scratch scratch;
  const std::string rows =
      scratch.write("rows.jsonl", R"({"prompt": "Is it", "chosen": "", "rejected": " so"})"
                                  "\n"
                                  R"({"prompt": "I", "chosen": " do", "rejected": ""})"
                                  "\n" +
                                      contents(kOwnRows));
  const Overrides common{"objective.algo=" + algo,
                         sgd ? "training.optimizer=sgd" : "training.optimizer=adamw",
                         sgd ? "training.learning_rate=0.1" : "training.learning_rate=1e-3",
                         "training.effective_batch_size=6",
                         "training.max_steps=4",
                         "data.train=" + rows,
                         "data.max_rows=13",
                         "data.max_length=90"};
  const Run reference(
      common, {"training.batch_size=1", "training.share_prefix=false", "training.fused_kernels=false"});
  for (const Overrides& cut : std::vector<Overrides>{
           {},
           {"training.batch_size=1"},
           {"training.batch_size=4"},
           {"training.batch_size=2", "training.gradient_accumulation_steps=3"},
           {"training.micro_batch_tokens=220"},
           {"training.share_prefix=false"},
           {"training.fused_kernels=false"},
           {"training.gradient_checkpointing=true"},
           {"training.gradient_checkpointing=0.5", "training.fused_kernels=false",
            "training.micro_batch_tokens=1"},
           {"training.threads=1"},
           {"training.padding=bucket", "training.batch_size=2"},
           {"training.padding=longest", "training.share_prefix=false"},
           {"training.padding=max_length"},
           {"training.compile_model=true", "training.micro_batch_tokens=220",
            "training.gradient_checkpointing=true"},
           {"training.compile_model=true", "training.padding=none"},
           {"training.compile_model=true", "training.padding=longest", "training.batch_size=2"},
           {"training.compile_model=true", "training.padding=max_length", "training.batch_size=4"},
       }) {
    CAPTURE(algo, sgd, cut);
    const Run run(common, cut);
    CHECK(run.distance_from(reference.update) < (sgd ? 1e-3 : 1e-2));
    for (size_t step = 0; step < run.steps.size(); ++step) {
      CHECK(std::abs(run.steps[step]["loss"].get<double>() - reference.steps[step]["loss"].get<double>()) <
            1e-4);
      CHECK(run.steps[step]["tokens"] == reference.steps[step]["tokens"]);
      CHECK(std::abs(run.steps[step]["logps/chosen"].get<double>() -
                     reference.steps[step]["logps/chosen"].get<double>()) < 1e-2);
    }
  }
}

TEST_CASE("sharing a prompt and its answers between pairs changes only the work", "[slow]") {
  const Overrides objective = GENERATE(Overrides{"objective.algo=dpo"}, Overrides{"objective.algo=orpo"},
                                       Overrides{"objective.algo=sft", "objective.prompt_loss=true"});
  const Scratch scratch;
  Overrides common{"data.train=" + scratch.write("rows.jsonl", ranked_rows(5)), "data.group_by_prompt=true",
                   "training.optimizer=sgd", "training.learning_rate=0.1",
                   "training.effective_batch_size=14"};
  common.insert(common.end(), objective.begin(), objective.end());
  const Run apart(common,
                  {"training.batch_size=1", "training.share_prefix=false", "training.fused_kernels=false"});
  for (const Overrides& cut : std::vector<Overrides>{{},
                                                     {"training.batch_size=4"},
                                                     {"training.micro_batch_tokens=90"},
                                                     {"training.compile_model=true"},
                                                     {"training.padding=longest"}}) {
    CAPTURE(objective, cut);
    const Run run(common, cut);
    CHECK(run.distance_from(apart.update) < 1e-3);
    for (size_t step = 0; step < run.steps.size(); ++step) {
      CHECK(std::abs(run.steps[step]["loss"].get<double>() - apart.steps[step]["loss"].get<double>()) < 1e-4);
      CHECK(run.steps[step]["tokens"] == apart.steps[step]["tokens"]);
    }
    if (cut.empty())
      CHECK(3 * run.steps[0]["tokens_computed"].get<int>() < apart.steps[0]["tokens_computed"]);
  }
}

TEST_CASE("rows behind long system prompts run each once, and give the same weights", "[slow]") {
  const std::string algo = GENERATE("dpo", "orpo");
  const Scratch scratch;
  std::string rows;
  for (size_t index = 0; Json row : json_lines(contents(kOwnRows))) {
    if (index == 16) break;
    std::string system;
    while (system.size() < 500) system += index % 2 == 0 ? "Be brief. " : "Say why. ";
    row["system"] = system;
    rows += row.dump() + "\n";
    ++index;
  }
  const Overrides common{"data.train=" + scratch.write("rows.jsonl", rows),
                         "objective.algo=" + algo,
                         "data.max_length=1024",
                         "training.optimizer=sgd",
                         "training.learning_rate=0.1",
                         "training.effective_batch_size=16",
                         "training.max_steps=2"};
  const Run apart(common,
                  {"training.batch_size=1", "training.share_prefix=false", "training.fused_kernels=false"});
  for (const Overrides& cut :
       std::vector<Overrides>{{},
                              {"training.gradient_checkpointing=true"},
                              {"training.micro_batch_tokens=600", "training.compile_model=true"}}) {
    CAPTURE(algo, cut);
    const Run run(common, cut);
    CHECK(run.distance_from(apart.update) < 1e-3);
    CHECK(std::abs(run.steps[1]["loss"].get<double>() - apart.steps[1]["loss"].get<double>()) < 1e-4);
    if (cut.size() < 2)
      CHECK(5 * run.steps[0]["tokens_computed"].get<int>() < apart.steps[0]["tokens_computed"]);
  }
}

TEST_CASE("rates and MFU never count padding, and graphs are built before the first step", "[slow]") {
  const Overrides common{"training.max_steps=12", "training.batch_size=2", "data.max_length=128",
                         "training.compile_model=true"};
  const Run bare(common, {"training.compile_model=false"});
  const auto [padding, plans] = GENERATE(table<std::string, int>({{"bucket", 0}, {"max_length", 1}}));
  const Run padded(common, {"training.padding=" + padding});
  const auto per_step = [](const Run& run, size_t step, const char* rate) {
    return run.steps[step][rate].get<double>() * run.steps[step]["perf/seconds_per_step"].get<double>();
  };
  for (size_t step = 0; step < bare.steps.size(); ++step) {
    const Json& line = padded.steps[step];
    CHECK(std::abs(per_step(padded, step, "perf/tokens_per_second") -
                   bare.steps[step]["tokens"].get<double>()) < 1e-6);
    CHECK(std::abs(per_step(padded, step, "perf/mfu") * padded.summary["peak_flops"].get<double>() /
                       (per_step(bare, step, "perf/mfu") * bare.summary["peak_flops"].get<double>()) -
                   1) < 1e-9);
    CHECK(std::abs(line["tokens_computed"].get<double>() * (1 - line["padding_fraction"].get<double>()) -
                   bare.steps[step]["tokens_computed"].get<double>()) < 1e-6);
    CHECK(line["compile/plans"] == padded.steps[0]["compile/plans"]);
  }
  CHECK(bare.steps.back()["compile/plans"] == 0);
  CHECK(padded.steps[0]["padding_fraction"] > 0);
  if (plans == 1) CHECK(padded.steps[0]["tokens_computed"] == 8 * 2 * 128);
  CHECK((plans == 1 ? padded.steps[0]["compile/plans"] == 1 : padded.steps[0]["compile/plans"] > 1));
}

void check_each_precision_on(const std::string& device) {
  const Overrides common{"training.max_steps=4", "training.optimizer=sgd", "training.learning_rate=0.1"};
  const Run reference(common);
  for (const std::string precision : {"fp32", "bf16"}) {
    for (const char* mode :
         {"training.fused_kernels=true", "training.fused_kernels=false", "training.compile_model=true"}) {
      CAPTURE(device, precision, mode);
      const Run run(common, {"training.device=" + device, "training.precision=" + precision, mode});
      CHECK(std::abs(run.steps[0]["loss"].get<double>() - std::log(2)) < (precision == "fp32" ? 1e-4 : 1e-2));
      CHECK(run.distance_from(reference.update) < (precision == "fp32" ? 1e-3 : 5e-2));
      if (precision == "bf16") CHECK(run.distance_from(reference.update) > 1e-3);
    }
  }
}

TEST_CASE("each precision on the CPU follows the float32 run", "[gpu rehearsal][slow]") {
  check_each_precision_on("cpu");
}

TEST_CASE("each precision on a GPU follows the float32 run on the CPU", "[gpu]") {
  if (!gpu::unavailable_reason().empty()) SKIP(gpu::unavailable_reason());
  check_each_precision_on("cuda");
}

TEST_CASE("master weights keep an update that bf16 cannot hold, and the copy follows them") {
  const Overrides common{"training.max_steps=4", "training.learning_rate=1e-6"};
  CHECK(Run(common, {"training.precision=bf16"}).distance_from(Run(common).update) < 0.2);
  const Run fast({"training.max_steps=4", "training.precision=bf16"});
  CHECK(fast.steps.back()["loss"] < 0.3);
}

TEST_CASE("a run repeats bit for bit, evaluation changes nothing, and the seed matters") {
  const Overrides common{"training.max_steps=3"};
  const Run first(common);
  CHECK(Run(common, {"data.eval=configs/data/short-answers.eval.jsonl", "output.eval_steps=1"})
            .update.equal(first.update));
  CHECK(Run(common, {"training.seed=1"}).distance_from(first.update) > 0.1);
}

}  // namespace
}  // namespace prefopt::test
