// The families whose files or layers differ from llama's, through the commands.

#include "support/families.h"

#include "base/random.h"
#include "formats/shards.h"
#include "support/job.h"

namespace prefopt::test {
namespace {

/// A model of a case's family with the tiny model's tokenizer. If the case lists the tensors that
/// transformers saved, the folder has random ones of those names.
std::string family_folder(const Scratch& scratch, const std::string& name) {
  constexpr int64_t kVocabulary = 509;
  const Json& recorded = family_case(name);
  Json config = recorded["config"];
  (config.contains("text_config") ? config["text_config"] : config)["vocab_size"] = kVocabulary;
  const std::string folder = scratch.copy_model("base");
  scratch.write("base/config.json", config.dump());
  scratch.write("base/preprocessor_config.json", R"({"do_resize": true})");
  std::vector<TensorInfo> tensors;
  for (const auto& [tensor, shape] : member(recorded, "stored").items()) {
    std::vector<int64_t>& sizes = tensors.emplace_back(TensorInfo{tensor, "F32", shape}).shape;
    if (sizes == std::vector<int64_t>{31, 32}) sizes[0] = kVocabulary;
  }
  std::string bytes = safetensors_header(tensors);
  for (Random random(1, 0); const TensorInfo& tensor : tensors) {
    std::vector<float> values(tensor.elements());
    for (float& value : values)
      value = static_cast<float>(random.below(1000)) / 2500 + (tensor.shape.size() == 1 ? 0.5F : -0.2F);
    bytes += bytes_in(values);
  }
  scratch.write("base/model.safetensors", bytes);
  return folder;
}

std::map<std::string, std::string> tensor_bytes(const fs::path& folder) {
  const Shards shards(folder);
  std::map<std::string, std::string> all;
  for (const TensorInfo& tensor : shards.tensors())
    shards.read(tensor.name, 0, tensor.elements(),
                (all[tensor.name] = std::string(tensor.bytes(), 0)).data());
  return all;
}

std::string succeed(const Strings& arguments) {
  const Outcome outcome = run_prefopt(arguments);
  CAPTURE(arguments, outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome.out;
}

TEST_CASE(
    "a saved, merged or exported model has its source's tensors, and carries the untrained ones unchanged",
    "[slow]") {
  const std::string name = GENERATE("gemma3", "qwen3_5_moe", "granitemoe", "gemma4", "mixtral", "gpt_oss");
  CAPTURE(name);
  const Job job, adapted;
  const std::string base = family_folder(job.scratch, name);
  const Strings common{"model.path=" + base, "training.max_steps=2", "data.eval=null"};
  job.complete(common + Strings{"output.save_steps=1", "training.weight_decay=0.1"});
  adapted.complete(common + Strings{"lora.rank=2"});
  const std::string merged = job.scratch.path("merged"), exported = job.scratch.path("exported");
  succeed({"export", adapted.folder, merged, "--merge"});
  succeed({"export", job.folder / "checkpoints" / job.checkpoints().back(), exported});

  const auto source = tensor_bytes(base);
  const bool is_multimodal = family_case(name)["config"].contains("text_config");
  const auto is_untrained = [&](const std::string& tensor) {
    return tensor.ends_with("layer_scalar") ||
           (is_multimodal && tensor.find("language_model") == std::string::npos &&
            tensor != "lm_head.weight");
  };
  for (const fs::path& folder : {job.folder / "model", fs::path(merged), fs::path(exported)}) {
    const auto saved = tensor_bytes(folder);
    // A checkpoint does not know the form of its source's experts, and takes the published one.
    const bool has_same_names = name != "qwen3_5_moe" || folder != exported;
    CAPTURE(folder);
    CHECK((saved.size() == source.size()) == has_same_names);
    for (const auto& [tensor, bytes] : source) {
      CAPTURE(tensor);
      if (is_untrained(tensor)) {
        CHECK((saved.at(tensor) == bytes));
      } else if (has_same_names && tensor.ends_with("q_proj.weight")) {
        CHECK((saved.at(tensor) != bytes));
      }
    }
    CHECK(fs::exists(folder / "preprocessor_config.json") == is_multimodal);
  }
  const auto answer = [](const fs::path& model) {
    return succeed({"generate", model, "--prompt", "Is it so?", "--raw", "--max-tokens", "8"});
  };
  CHECK(answer(merged) == answer(adapted.folder));
  CHECK(answer(exported) == answer(job.folder));
}

TEST_CASE("each kind of layer gives one result however a step is cut, shared out or resumed", "[slow]") {
  const std::string name =
      GENERATE("qwen3_5_text", "qwen3_moe, idle experts", "gemma4_text", "gpt_oss", "lfm2");
  const Strings adapter = GENERATE(Strings{}, Strings{"lora.rank=2", "model.quantization=nf4"});
  const Job whole;
  const Strings common = adapter + Strings{"model.path=" + family_folder(whole.scratch, name),
                                           "model.random_weights=true",
                                           "training.max_steps=3",
                                           "training.optimizer=sgd",
                                           "training.learning_rate=0.02",
                                           "data.eval=null"};
  const auto losses = [](const Job& job) {
    std::vector<Json> lines;
    for (const Json& line : job.results())
      lines.push_back({{"loss", line.at("loss")}, {"norm", line.at("grad_norm")}});
    return lines;
  };
  whole.complete(common);
  std::vector<Strings> cuts{
      {"training.batch_size=1", "training.share_prefix=false", "training.fused_kernels=false"},
      {"distributed.processes=2", "distributed.shard=optimizer", "training.gradient_checkpointing=true"}};
  cuts.push_back({"distributed.processes=3", "distributed.shard=full", "training.micro_batch_tokens=1"});
  cuts.push_back({"training.compile_model=true"});
  for (const Strings& cut : cuts) {
    CAPTURE(name, adapter, cut);
    const Job other;
    other.complete(common + cut);
    check_results_near(losses(other), losses(whole), 1e-4);
  }

  const Job stopped;
  stopped.complete(common + Strings{"output.save_steps=1", "output.keep_checkpoints=3"});
  for (const char* later :
       {"checkpoints/step-000002", "checkpoints/step-000003", "model", "adapter", "summary.json"})
    fs::remove_all(stopped.folder / later);
  CHECK_THAT(stopped.complete(common + Strings{"output.save_steps=1", "output.keep_checkpoints=3"}),
             ContainsSubstring("resum"));
  CHECK((stopped.weights() == whole.weights()));
}

TEST_CASE("a private run of each kind of layer clips rows alone, and leaves constants alone", "[slow]") {
  const std::string name = GENERATE("qwen3_5_moe", "gemma4", "gpt_oss");
  const Strings adapter = GENERATE(Strings{}, Strings{"lora.rank=2"},
                                   Strings{"lora.rank=2", "lora.targets=[in_proj_qkv, q_proj]"});
  if (name != "qwen3_5_moe" && adapter.size() > 1) return;
  CAPTURE(name, adapter);
  const Job together, apart;
  const std::string base = family_folder(together.scratch, name);
  const Strings common =
      adapter + Strings{"model.path=" + base,       "training.max_steps=2",
                        "training.optimizer=sgd",   "data.eval=null",
                        "privacy.dp_enabled=true",  "privacy.noise_multiplier=0.5",
                        "privacy.insecure_seed=1",  "privacy.per_sample_max_grad_norm=0.01",
                        "training.learning_rate=10"};
  together.complete(common);
  apart.complete(common + Strings{"training.batch_size=1"});
  const std::vector<float> expected = apart.weights();
  CHECK(update_error(together.weights(), expected, std::vector<float>(expected.size())) < 1e-5);
  if (name != "gemma4" || !adapter.empty()) return;
  const std::string constant = "model.language_model.layers.0.layer_scalar";
  CHECK((tensor_bytes(together.folder / "model").at(constant) == tensor_bytes(base).at(constant)));
}

TEST_CASE("QLoRA is LoRA on the decoded model, which is what its adapter is run on and merged into",
          "[slow]") {
  const std::string name = GENERATE("gemma3", "qwen3_5_moe", "gpt_oss");
  const Job still, quantized, decoded;
  const std::string base = "model.path=" + family_folder(still.scratch, name);
  const Strings lora{"lora.rank=2", "lora.targets=[q_proj, down_proj]", "training.max_steps=2"},
      nf4{base, "model.quantization=nf4"};
  still.complete(lora + nf4 + Strings{"training.learning_rate=0"});
  const std::string plain = still.scratch.path("plain"), merged = still.scratch.path("merged"),
                    original = still.scratch.path("original");
  succeed({"export", still.folder, plain, "--merge"});
  quantized.complete(lora + nf4);
  decoded.complete(lora + Strings{"model.path=" + plain});
  CHECK((quantized.weights() == decoded.weights()));
  CHECK(quantized.results() == decoded.results());

  succeed({"export", quantized.folder, merged, "--merge"});
  succeed({"export", quantized.folder, original, "--merge", "--into-original"});
  const auto log_prob = [&](const std::string& model) {
    return Json::parse(succeed({"eval", quantized.folder / "config.yaml", "--model", model, "--json"}))
        .at("eval_logps/chosen")
        .get<double>();
  };
  const double trained = quantized.summary()["final_metrics"]["eval_logps/chosen"];
  CHECK(std::abs(log_prob(quantized.folder) / trained - 1) < 1e-6);
  CHECK(std::abs(log_prob(merged) / trained - 1) < 1e-5);
  CHECK(std::abs(log_prob(original) / trained - 1) > 1e-4);
  CHECK_THAT(contents(original + "/README.md"), ContainsSubstring("not the model that was evaluated"));
  CHECK_THAT(Job().complete(
                 {base, "model.adapter=" + (quantized.folder / "adapter").string(), "training.max_steps=1"}),
             ContainsSubstring("quantised to NF4"));
  still.check_refused(nf4, "needs an adapter; set lora.rank");
}

TEST_CASE("what a family cannot do is refused with the reason") {
  const Job job;
  const Strings model{"model.path=" + family_folder(job.scratch, "qwen3_5_moe"), "data.eval=null"};
  job.check_refused(model + Strings{"training.compile_model=true", "training.fused_kernels=false"},
                    "no CUDA graph can hold them");
  job.check_refused(model + Strings{"lora.rank=2", "lora.dropout=0.1"},
                    "PEFT loads no adapter of experts that has dropout");
  const std::string rows = job.scratch.write(
      "rows.jsonl", R"({"prompt": "Is it", "chosen": " so", "rejected": " not", "images": []})"
                    "\n"
                    R"({"prompt": "See", "chosen": " a cat", "rejected": " no", "images": ["cat.png"]})");
  job.check_refused(model + Strings{"data.train=" + rows}, "the column \"images\" holds an image");
  CHECK_THAT(job.complete(model + Strings{"data.train=" + rows, "data.on_bad_row=skip"}),
             ContainsSubstring("1 of 2 rows"));
}

}  // namespace
}  // namespace prefopt::test
