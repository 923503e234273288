#include <fmt/ranges.h>

#include "config/batch_size.h"
#include "config/options/config_file.h"
#include "config/options/options.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

using Overrides = std::vector<std::string>;

Config load(const std::string& yaml, const Overrides& overrides = {}) {
  return load_config(Scratch().write("job.yaml", "model: {path: m}\ndata: {train: d}\n" + yaml), overrides);
}

TEST_CASE("defaults are those of the contract") {
  const Config config = load("");
  CHECK(config.output.dir == "runs/job");
  CHECK(config.data.max_length == DataConfig::kAutoLength);
  CHECK_FALSE(config.objective.algo.has_value());
  CHECK(config.training.adam_epsilon == 1e-8);
  CHECK(config.training.seed == 42);
  CHECK_FALSE(config.training.learning_rate);
  for (const Option& option : options()) {
    if (!option.default_value.empty()) CHECK(option.write(default_config()) == option.default_value);
  }
}

TEST_CASE("values read as people write them") {
  const Config config = load(
      "training:\r\n  learning_rate: 1e-6\r\n  share_prefix: False\r\n  max_steps: 1_000\r\n  threads: ~\r\n"
      "  lr_scheduler: Cosine\r\n  warmup_steps: None\r\nobjective:\r\noutput.log_steps: 1e1\r\n");
  CHECK(config.training.learning_rate == 1e-6);
  CHECK_FALSE(config.training.share_prefix);
  CHECK(config.training.max_steps == 1000);
  CHECK(config.training.lr_scheduler == LrScheduler::cosine);
  CHECK(config.output.log_steps == 10);
}

TEST_CASE("a memory limit is in powers of ten, unless it says otherwise") {
  const auto limit = [](const std::string& text) { return load("", {"training.memory_limit=" + text}); };
  for (const char* six : {"6GB", "6 gb", "6G", "6000MB", "0.006TB", "6e9", "6_000_000_000"})
    CHECK(find_option("training.memory_limit").write(limit(six)) == "6GB");
  CHECK(limit("1.5GB").training.memory_limit == 1'500'000'000);
  CHECK(limit("4GiB").training.memory_limit == int64_t{4} << 30);
  for (const char* wrong : {"6", "GB", "-1GB", "6XB", "1,5GB", "50%", "1e99GB", "6000000iB", "[6GB]"})
    CHECK_THAT(refusal([&] { limit(wrong); }), ContainsSubstring("such as 6GB"));
}

TEST_CASE("overrides apply in order, and a path stays as typed") {
  const Config config = load("training: {seed: 1}", {"training.seed=2", "training.seed=3",
                                                     "output.dir=a: b #1=2", "data.eval=[x, 'y z']"});
  CHECK(config.training.seed == 3);
  CHECK(config.output.dir == "a: b #1=2");
  CHECK(config.data.eval.at(1).path == "y z");
}

TEST_CASE("a resolved config reads back as itself") {
  const std::string columns = GENERATE("[a, b]", "[q, a, b]", "{system: 's: 1', chosen: é}");
  const std::string yaml = resolved_yaml(load(
      "", {"data.columns=" + columns, "model.tokenizer='null'", "output.dir=a\"\\b\n",
           "training.learning_rate=3e-7", "lora.rank=2", "lora.targets=[q_proj, v_proj]",
           "data.eval={path: a, rows: 3}",
           "data.train=[a, {path: 'b #', subset: c, split: d, revision: e, columns: [f, g], fraction: 0.5}]",
           "training.gradient_checkpointing=0.25"}));
  CHECK_THAT(yaml, ContainsSubstring("learning_rate: 3.0e-07\n") && ContainsSubstring("batch_size: auto\n") &&
                       ContainsSubstring("max_steps: null\n"));
  CHECK(resolved_yaml(load_config(Scratch().write("other.yaml", yaml))) == yaml);
}

TEST_CASE("a resolved config of format 1 still opens") {
  const fs::path path = "tests/fixtures/format-1/config.yaml";
  CHECK(is_resolved_config(path));
  CHECK(load_config(path).training.learning_rate == 3e-3);
}

TEST_CASE("a wrong config is refused with its line and a fix") {
  const auto [yaml, message] = GENERATE(table<std::string, std::string>({
      {"training:\n  learning_rat: 1",
       "job.yaml:4: unknown key \"training.learning_rat\"; the nearest known one is training.learning_rate"},
      {"training: {beta: 1}", "nearest known one is objective.beta"},
      {"trainig: {seed: 1}", "nearest known one is training.seed"},
      {"max_steps: 1", "nearest known one is training.max_steps"},
      {"training: 3", "is a section"},
      {"training: {seed: 1, seed: 2}", "already set on line 3"},
      {"training: {epochs: 0}", "training.epochs cannot be \"0\": expected a number > 0"},
      {"training: {learning_rate: .nan}", "expected a number"},
      {"training: {learning_rate: inf}", "expected a number"},
      {"training: {max_steps: 1.5}", "expected a whole number"},
      {"training: {max_steps: 99999999999999999999}", "expected a whole number"},
      {"objective: {label_smoothing: 0.5}", "< 0.5"},
      {"objective: {algo: ppo}", "one of auto, dpo, orpo, sft, robust"},
      {"training:\n\tseed: 1", "indent with spaces"},
      {"a: " + std::string(100'000, '['), "not valid YAML"},
      {"---\nmodel: {}", "second YAML document"},
      {"training:\n\u00A0 seed: 1", "job.yaml:4: a no-break space"},
      {"format_version: 3", "upgrade prefopt"},
      {"objective: {algo: orpo, beta: 0.1}",
       "objective.beta has no effect with objective.algo orpo; remove it, or use objective.orpo_lambda"},
      {"objective: {algo: hinge, label_smoothing: 0.1}", "objective.label_smoothing has no effect"},
      {"objective: {simpo_gamma: 1}", "set objective.algo to simpo"},
      {"objective: {algo: sft, sft_weight: 0.5}", "objective.sft_weight has no effect"},
      {"objective: {algo: cpo}\nmodel.reference: r", "model.reference has no effect"},
      {"lora: {alpha: 8}", "lora.alpha has no effect without an adapter; remove it, or set lora.rank"},
      {"lora: {alpha: 8}\nmodel.adapter: a", "lora.alpha has no effect beside model.adapter"},
      {"lora: {rank: 8, targets: []}", "expected a list of names"},
      {"data.eval: {path: a, row: 1}", "job.yaml:3: data.eval: a source has no key \"row\""},
      {"data.eval: {path: a, rows: 1, fraction: 0.5}", "not both"},
      {"data.eval: [{split: a}]", "needs a `path`"},
      {"data.eval: {path: a, fraction: 2}", "`fraction` must be a number > 0 and <= 1"},
      {"objective: {orpo_lambda: 1}", "objective.orpo_lambda has no effect"},
      {"objective: {algo: dpo, prompt_loss: true}", "objective.prompt_loss has no effect"},
      {"objective: {algo: dpo, prompt_loss: true}", "or set objective.sft_weight"},
      {"objective: {algo: reward, prompt_loss: true}", "or set objective.algo to sft"},
      {"objective: {algo: sft, label_smoothing: 0.1}", "objective.label_smoothing has no effect"},
      {"training: {optimizer: sgd, adam_beta2: 0.9}", "training.adam_beta2 has no effect"},
      {"training: {lr_scheduler: constant, min_lr_ratio: 0.1}", "training.min_lr_ratio has no effect"},
      {"training: {warmup_steps: 1, warmup_ratio: 0.1}", "training.warmup_ratio has no effect"},
      {"data.eval: e\ndata.eval_fraction: 0.1", "data.eval_fraction has no effect"},
      {"output: {eval_steps: 5}", "output.eval_steps has no effect"},
      {"data.columns: {prompt: rejected}", "uses \"rejected\" twice"},
      {"training: {gradient_accumulation_steps: 6, effective_batch_size: 8}", "use 4"},
      {"data.max_prompt_length: 64\ndata.max_length: 64", "no room for an answer"},
      {"training: {gradient_accumulation_steps: 4}", "alone does not say"},
      {"training: {batch_size: 2, gradient_accumulation_steps: 16, effective_batch_size: 48}",
       "training.batch_size 2 × training.gradient_accumulation_steps 16 = 32, but "
       "training.effective_batch_size is 48"},
  }));
  CHECK_THAT(refusal([&] { load(yaml); }), ContainsSubstring(message));
}

TEST_CASE("the effective batch size is derived") {
  const auto [yaml, effective, pairs] = GENERATE(table<std::string, int64_t, int64_t>({
      {"", 32, 32},
      {"batch_size: 2", 32, 2},
      {"batch_size: 100", 32, 32},
      {"batch_size: 4, gradient_accumulation_steps: 16", 64, 4},
      {"batch_size: 4, gradient_accumulation_steps: 16, effective_batch_size: 64", 64, 4},
      {"batch_size: 3, effective_batch_size: 8", 8, 3},
      {"gradient_accumulation_steps: 4, effective_batch_size: 8", 8, 2},
  }));
  const BatchSize size = derive_batch_size(load("training: {" + yaml + "}").training);
  CHECK(size.effective == effective);
  CHECK(size.micro_pairs == pairs);
}

TEST_CASE("the ranks are a factor of the effective batch size") {
  const auto derive = [](const std::string& yaml, int64_t ranks) {
    return derive_batch_size(load("training: {" + yaml + "}").training, false, ranks);
  };
  const std::string all_three = "batch_size: 2, gradient_accumulation_steps: 16, effective_batch_size: 64";
  CHECK_THAT(derive(all_three, 2).describe(),
             ContainsSubstring("64 = batch_size 2 × gradient_accumulation_steps 16 × 2 ranks,"));
  CHECK_THAT(refusal([&] { derive(all_three, 1); }),
             ContainsSubstring("16 = 32, but training.effective_batch_size is 64"));
  CHECK_THAT(refusal([&] { derive(all_three, 4); }), ContainsSubstring("16 × 4 ranks = 128, but"));
  CHECK(derive("batch_size: 2, gradient_accumulation_steps: 4", 3).effective == 24);
  CHECK(derive("batch_size: 2", 4).accumulation_steps() == 4);
  CHECK(derive("", 4).even_pairs() == 8);
  for (int64_t ranks = 1; ranks <= 9; ++ranks)
    CHECK(derive("gradient_accumulation_steps: 4, effective_batch_size: 8", ranks).effective == 8);
}

TEST_CASE("runs differ only by what changes their result") {
  CHECK(result_differences(load(""),
                           load("training: {batch_size: 4, gradient_accumulation_steps: 8, threads: 1}"))
            .empty());
  const auto differences = result_differences(
      load(""), load("training: {seed: 1, batch_size: 4, gradient_accumulation_steps: 2}"));
  CHECK(fmt::to_string(fmt::join(differences, ", ")) ==
        "training.seed (was 42, now 1), training.effective_batch_size (was 32, now 8)");
}

TEST_CASE("nothing that is typed in an override is dropped") {
  const std::string typed = GENERATE("\"Hello\" in French?", "'tis the season", "\"a\" # \"b\"",
                                     "\"a\", \"b\"", "\"a\": \"b\"", "'a' or 'b'");
  CHECK(load("", {"output.sample_prompts=" + typed}).output.sample_prompts == Overrides{typed});
  CHECK(load("", {"output.sample_prompts=\"a # b\""}).output.sample_prompts == Overrides{"a # b"});
  for (const char* wrong : {"output.sample_prompts=[INST] a [/INST]", "data.eval=[a] # [b]",
                            "lora.targets=[a],b", "training.seed='1' 2"})
    CHECK_THAT(refusal([&] { load("", {wrong}); }), ContainsSubstring("is not valid YAML"));
}

TEST_CASE("YAML that would never end, or not fit in memory, is refused") {
  std::string doubling = "a0: &a0 [" + std::string(1000, 'x') + "]\n";
  for (int level = 1; level < 40; ++level)
    doubling += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", level, level - 1);
  const auto [yaml, message] = GENERATE_REF(table<std::string, std::string>({
      {R"({"model": {"path": "m"}},)", "a stray comma"},
      {",", "a stray comma"},
      {doubling, "larger than the limit of 8 MiB"},
      {"a: &a [*a]", "within its own anchor"},
  }));
  CHECK_THAT(refusal([&] { load_config(Scratch().write("job.yaml", yaml)); }),
             ContainsSubstring("job.yaml:") && ContainsSubstring(message));
  CHECK(load("model.tokenizer: &same t\nmodel.reference: *same").model.reference == "t");
}

TEST_CASE("an unknown key is offered only a near one") {
  for (const char* key : {"report_to", "base_model", "training.bf16", "wandb_project"})
    CHECK_THAT(refusal([&] { find_option(key); }), !ContainsSubstring("nearest"));
  CHECK_THAT(refusal([] { find_option("training.warmup"); }),
             ContainsSubstring("nearest known one is training.warmup_"));
}

}  // namespace
}  // namespace prefopt::test
