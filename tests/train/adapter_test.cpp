#include <cmath>

#include "commands/export/export.h"
#include "config/options/config_file.h"
#include "model/adapter/peft_config.h"
#include "run/inputs/inputs.h"
#include "run/train.h"
#include "support/tiny_model.h"

namespace prefopt::test {
namespace {

using Overrides = std::vector<std::string>;
constexpr const char* kPeftAdapter = "tests/fixtures/peft-adapter";

at::Tensor factors_of(const std::string& folder) {
  const AdapterFolder files(folder);
  const Adapter adapter(files.spec_for(Model().spec), at::kFloat);
  WeightFiles(files.source, adapter.spec.layout(), Weights::adapter).read_all(adapter.parameters);
  return adapter.parameters.values();
}

double distance(const at::Tensor& actual, const at::Tensor& expected, const at::Tensor& start) {
  return ((actual - expected).norm() / (expected - start).norm()).item<double>();
}

struct AdapterRun {
  explicit AdapterRun(Overrides overrides, const Overrides& more = {}) {
    overrides.insert(overrides.begin(), {"output.dir=" + scratch.path(), "training.max_steps=3",
                                         "data.max_rows=8", "training.effective_batch_size=4"});
    overrides.insert(overrides.end(), more.begin(), more.end());
    Group alone;
    summary = to_stored(train(load_config(kTinyConfig, overrides), alone));
    lines = json_lines(contents(scratch.path("metrics.jsonl")));
  }
  [[nodiscard]] at::Tensor factors() const { return factors_of(scratch.path("adapter")); }
  [[nodiscard]] double first(const char* name) const { return summary["initial_metrics"][name]; }
  [[nodiscard]] double last(const char* name) const { return summary["final_metrics"][name]; }

  Scratch scratch;
  Json summary;
  std::vector<Json> lines;
};

TEST_CASE("a PEFT adapter trains further as in TRL, with its starting state as the reference") {
  const Json recorded = read_json_object("tests/fixtures/peft-run.json");
  Overrides overrides{"data.shuffle=false", "data.eval=null", std::string("model.adapter=") + kPeftAdapter};
  for (const auto& [key, value] : recorded["settings"].items()) overrides.push_back(key + "=" + value.dump());
  const AdapterRun run(overrides);
  REQUIRE(run.lines.size() == recorded["losses"].size());
  for (size_t step = 0; step < run.lines.size(); ++step)
    CHECK(std::abs(run.lines[step]["loss"].get<double>() - recorded["losses"][step].get<double>()) < 1e-4);
  CHECK(distance(run.factors(), factors_of("tests/fixtures/peft-adapter-trained"), factors_of(kPeftAdapter)) <
        1e-3);
}

TEST_CASE("frozen weights are held once, with no gradient") {
  const Config config =
      load_config(kTinyConfig, Overrides{"lora.rank=2", "lora.targets=[q_proj, down_proj]"});
  const Inputs inputs(config);
  const LoadedModel policy(inputs.model.spec, inputs.adapter, {at::kBFloat16}, ShardSpec());
  CHECK(policy.base.values().scalar_type() == at::kBFloat16);
  CHECK_FALSE(policy.base.gradients().defined());
  CHECK_FALSE(policy.base.copy().defined());
  CHECK(policy.trained().layout().parameter_count() == int64_t{2} * 2 * (40 + 40 + 72 + 40));
}

TEST_CASE("with dropout too, every way of cutting a step gives the same adapter") {
  const Overrides common{"lora.rank=3", "lora.dropout=0.3", "training.optimizer=sgd",
                         "training.learning_rate=0.5"};
  const at::Tensor start = AdapterRun(common, {"training.learning_rate=0"}).factors();
  const AdapterRun reference(
      common, {"training.batch_size=1", "training.share_prefix=false", "training.fused_kernels=false"});
  CHECK(std::abs(reference.lines[1]["loss"].get<double>() - std::log(2)) < 1e-4);
  for (const Overrides& cut :
       std::vector<Overrides>{{},
                              {"training.gradient_checkpointing=true", "training.batch_size=3"},
                              {"training.compile_model=true", "training.batch_size=2"},
                              {"training.padding=longest"}}) {
    CAPTURE(cut);
    CHECK(distance(AdapterRun(common, cut).factors(), reference.factors(), start) < 1e-3);
  }
  CHECK(distance(AdapterRun(common, {"training.precision=bf16"}).factors(), reference.factors(), start) <
        5e-2);
  CHECK(distance(AdapterRun(common, {"lora.dropout=0"}).factors(), reference.factors(), start) > 0.1);
}

TEST_CASE("a merged model scores as its adapter does, and evaluation drops nothing") {
  const AdapterRun run(
      {"lora.rank=4", "lora.alpha=6", "lora.rslora=true", "lora.dropout=0.5", "training.learning_rate=0.02"});
  const double tuned = run.last("eval_logps/chosen");
  CHECK(std::abs(tuned - run.first("eval_logps/chosen")) > 0.1);
  const Scratch scratch;
  export_folder({run.scratch.path(), scratch.path("merged"), true, std::nullopt, {}});
  export_folder({run.scratch.path("adapter"), scratch.path("copy/"), false, std::nullopt, {}});
  CHECK(std::abs(AdapterRun({"model.path=" + scratch.path("merged")}).first("eval_logps/chosen") - tuned) <
        1e-4);
  CHECK(std::abs(AdapterRun({"model.adapter=" + scratch.path("copy")}).first("eval_logps/chosen") - tuned) <
        1e-4);

  CHECK_THAT(refusal([&] { export_folder({kTinyModel, scratch.path("merged"), false, std::nullopt, {}}); }),
             ContainsSubstring("already exists"));
  CHECK_THAT(refusal([&] { export_folder({kTinyModel, scratch.path("new"), true, std::nullopt, {}}); }),
             ContainsSubstring("have no effect"));
  CHECK_THAT(refusal([&] { const AdapterRun wrong({"model.path=" + scratch.path("copy")}); }),
             ContainsSubstring("is an adapter"));
  export_folder({kTinyModel, scratch.path("half"), false, Dtype::bf16, {}});
  CHECK(Model(scratch.path("half"))
            .parameters.values()
            .equal(Model().parameters.values().to(at::kBFloat16).to(at::kFloat)));
}

TEST_CASE("an adapter keeps its template, and knows its base") {
  const Scratch scratch;
  const std::string base = scratch.copy_model("base", {{"auto_map", {{"AutoConfig", "own.Config"}}}});
  const AdapterRun first(
      {"lora.rank=2", "model.path=" + base,
       "model.chat_template=" +
           scratch.write("chat", "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}")});
  CHECK(AdapterRun({"model.adapter=" + first.scratch.path("adapter")}).first("eval_logps/chosen") ==
        first.last("eval_logps/chosen"));

  fs::copy_file(AdapterRun({}).scratch.path("model/model.safetensors"), base + "/model.safetensors",
                fs::copy_options::overwrite_existing);
  CHECK_THAT(refusal([&] {
               export_folder({first.scratch.path("adapter"), scratch.path("out"), true, std::nullopt, {}});
             }),
             ContainsSubstring("other weights"));
  export_folder({first.scratch.path(), scratch.path("out"), true, std::nullopt, base});
  CHECK_FALSE(read_json_object(scratch.path("out/config.json")).contains("auto_map"));
  CHECK_THAT(refusal([&] { const AdapterRun wrong({"model.adapter=" + first.scratch.path()}); }),
             ContainsSubstring("is a run's folder"));
}

TEST_CASE("another model can be the reference") {
  const AdapterRun tuned({"training.learning_rate=0.01"});
  const AdapterRun run(
      {"model.reference=" + tuned.scratch.path("model"), GENERATE("lora.rank=0", "lora.rank=2")});
  CHECK(std::abs(run.first("eval_rewards/chosen") -
                 0.1 * (tuned.first("eval_logps/chosen") - tuned.last("eval_logps/chosen"))) < 1e-5);
  CHECK(run.lines[1]["loss"] > 1);

  const Scratch scratch;
  const std::string other = scratch.copy_model("other");
  scratch.write("other/tokenizer.json", contents("tests/fixtures/tokenizers/prepend/tokenizer.json"));
  CHECK_THAT(refusal([&] { const AdapterRun wrong({"model.reference=" + other}); }),
             ContainsSubstring("the same tokenizer"));
}

TEST_CASE("modules are selected as PEFT selects them") {
  const auto [selection, count] = GENERATE(table<std::string, size_t>(
      {{R"({"target_modules": "all-linear"})", 14},
       {R"({"target_modules": ["self_attn.q_proj", "proj", "v_proj"]})", 4},
       {R"~({"target_modules": ".*\\.1\\.mlp\\.(up|down)_proj"})~", 2},
       {R"({"target_modules": "q_proj"})", 0},
       {R"({"target_modules": ["q_proj", "k_proj"], "exclude_modules": ["k_proj"], "layers_to_transform": 0})",
        1}}));
  CHECK(select_modules(Json::parse(selection), Model().spec).size() == count);
  CHECK_THAT(
      refusal([] { new_adapter_spec({.rank = 1, .alpha = 1, .targets = {"qkv_proj"}}, Model().spec); }),
      ContainsSubstring("no projection \"qkv_proj\" (it has: q_proj, k_proj"));
}

TEST_CASE("an adapter that prefopt would misread is refused by name") {
  const auto [change, message] = GENERATE(table<std::string, std::string>(
      {{R"({"use_dora": true})", "use_dora"},
       {R"({"rank_pattern": {"q_proj": 2}})", "rank_pattern"},
       {R"({"alpha_pattern": {"q_proj": 2}})", "alpha_pattern"},
       {R"({"modules_to_save": ["norm"]})", "modules_to_save"},
       {R"({"modules_to_save": ["lm_head"]})", "no file holds base_model.model.lm_head.weight"},
       {R"({"lora_bias": true})", "lora_bias"},
       {R"({"bias": "all"})", "\"bias\""},
       {R"({"layer_replication": [[0, 1]]})", "layer_replication"},
       {R"({"trainable_token_indices": [1]})", "trainable_token_indices"},
       {R"({"init_lora_weights": "pissa_niter_4"})", "pissa"},
       {R"({"init_lora_weights": "olora"})", "olora"},
       {R"({"peft_type": "IA3"})", "IA3"},
       {R"({"use_something_new": true})", "use_something_new"},
       {R"({"r": 5})", "has the shape"},
       {R"({"target_modules": ["q_proj"]})", "no place for"},
       {R"({"target_modules": "all-linear"})", "no file holds"}}));
  const Scratch scratch;
  fs::copy(kPeftAdapter, scratch.path("adapter"));
  Json config = read_json_object(scratch.path("adapter/adapter_config.json"));
  config.merge_patch(Json::parse(change));
  scratch.write("adapter/adapter_config.json", config.dump());
  CHECK_THAT(refusal([&] { factors_of(scratch.path("adapter")); }), ContainsSubstring(message));
}

TEST_CASE("an adapter of format 1 still opens") {
  const Scratch scratch;
  export_folder({"tests/fixtures/format-1/adapter", scratch.path(), true, std::nullopt, {}});
  CHECK_FALSE(Model(scratch.path()).parameters.values().equal(Model().parameters.values()));
}

}  // namespace
}  // namespace prefopt::test
