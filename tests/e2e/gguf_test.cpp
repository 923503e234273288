// GGUF files in the real llama.cpp. tests/parity/test_gguf.py has every family and tokenizer, against
// transformers.

#include <set>
#include <sstream>

#include "base/text/unicode.h"
#include "data/text/tokenizer.h"
#include "support/job.h"

namespace prefopt::test {
namespace {

std::string run_llama_cpp(const char* tool, const Strings& arguments) {
  const fs::path program = fs::path(PREFOPT_LLAMA_CPP).parent_path() / tool;
  if (!fs::exists(program)) SKIP("llama.cpp's programs were not found");
  const Outcome outcome = Process(arguments, {}, -1, program).finish();
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome.out;
}

/// Checks that llama.cpp continues a text greedily as prefopt does.
void check_continues_alike(const std::string& model, const std::string& file) {
  const std::string prompt = "The capital of France is a city that has many";
  const Outcome ours =
      run_prefopt({"generate", model, "--raw", "--prompt", prompt, "--max-tokens", "12", "--json"});
  Tokens tokens = parse_json(ours.out).at("token_ids");
  const Tokenizer tokenizer(ModelSource(kTinyModel, "main", {}));
  // llama.cpp also stops at `</s>`, and prints neither special tokens nor the rows that have no token.
  tokens.erase(std::ranges::find(tokens, 1), tokens.end());
  std::erase_if(tokens, [](Token id) { return id < 4 || id >= 500; });
  REQUIRE(tokens.size() > 3);
  CHECK(run_llama_cpp("llama-completion", {"-m",     file,  "-no-cnv", "--no-display-prompt",
                                           "--temp", "0",   "-t",      "1",
                                           "-c",     "256", "-ctk",    "f32",
                                           "-ctv",   "f32", "-fa",     "off",
                                           "-n",     "12",  "-p",      prompt})
            .starts_with(tokenizer.decode(tokens)));
}

/// A model of a case of families.json, with the tiny model's tokenizer.
std::string family_in(const Job& job, const std::string& name, bool has_weights) {
  const Json cases = read_json_object("tests/fixtures/families.json").at("cases");
  Json config =
      std::ranges::find_if(cases, [&](const Json& each) { return each["name"] == Json(name); })->at("config");
  config.update(Json{{"vocab_size", 509}, {"initializer_range", 0.3}, {"linear_value_head_dim", 6}});
  std::string folder = job.scratch.copy_model("shape");
  write_file(fs::path(folder) / "config.json", config.dump());
  if (!has_weights) return folder;
  job.complete({"model.path=" + folder, "model.random_weights=true", "training.max_steps=1",
                "training.learning_rate=0.05", "objective.algo=sft", "data.eval=null"});
  return job.folder;
}

TEST_CASE("llama.cpp decodes an exported family as prefopt does") {
  if (!PREFOPT_GGUF) SKIP("this build writes no GGUF");
  const Job job;
  const std::string name = GENERATE("llama", "qwen2, window off", "olmo3", "gemma3_text", "ministral3",
                                    "granitemoe", "qwen3_5_moe_text", "lfm2");
  CAPTURE(name);
  const std::string model = family_in(job, name, true), file = job.scratch.path("m.gguf");
  REQUIRE(run_prefopt({"export", model, file, "--gguf", "f32"}).status == 0);
  check_continues_alike(model, file);
}

TEST_CASE("each tensor in 4 to 6 bits has the type and the bytes that llama-quantize gives it") {
  if (!PREFOPT_GGUF) SKIP("this build writes no GGUF");
  const Job job;
  // With eight layers, some get more bits than others. Rows of 96 values cannot take a K type.
  const std::string shape = job.scratch.copy_model(
      "shape", {{"hidden_size", 256}, {"head_dim", 64}, {"intermediate_size", 96}, {"num_hidden_layers", 8}});
  job.complete({"model.path=" + shape, "model.random_weights=true", "training.max_steps=1",
                "objective.algo=sft", "data.eval=null"});
  const std::string whole = job.scratch.path("f32.gguf");
  REQUIRE(run_prefopt({"export", job.folder, whole, "--gguf", "f32"}).status == 0);
  for (const std::string type : {"q4_k_m", "q5_k_m", "q6_k"}) {
    const std::string ours = job.scratch.path(type + ".gguf"),
                      theirs = job.scratch.path(type + "-theirs.gguf");
    REQUIRE(run_prefopt({"export", job.folder, ours, "--gguf", type}).status == 0);
    run_llama_cpp("llama-quantize", {whole, theirs, type});
    const auto hashes = [](const std::string& file) {
      std::set<std::string> lines;
      std::istringstream output(replace_all(run_llama_cpp("llama-gguf-hash", {"--sha1", file}), file, ""));
      for (std::string line; std::getline(output, line);) {
        if (line.ends_with(".weight")) lines.insert(line);
      }
      return lines;
    };
    CAPTURE(type);
    CHECK(hashes(ours).size() == 8 * 9 + 2);
    CHECK(hashes(ours) == hashes(theirs));
  }
}

TEST_CASE("a GGUF file has the adapter and the template, and replaces nothing") {
  if (!PREFOPT_GGUF) SKIP("this build writes no GGUF");
  const Job job;
  const std::string trained =
      "{% for m in messages %}<|im_start|>{{ m.role }}: \"{{ m.content }}\"<|im_end|>{% endfor %}"
      "{% if add_generation_prompt %}<|im_start|>assistant: \"{% endif %}";
  job.complete({"lora.rank=4", "training.max_steps=3", "training.learning_rate=0.01",
                "model.chat_template=" + job.scratch.write("t.jinja", trained)});
  const std::string file = job.scratch.path("out/my model.gguf");
  REQUIRE(run_prefopt({"export", job.folder, file, "--gguf", "f32"}).status == 0);
  check_continues_alike(job.folder, file);
  CHECK(contents(file).find(trained) != std::string::npos);
  const std::string modelfile = contents(job.scratch.path("out/Modelfile"));
  CHECK_THAT(modelfile, ContainsSubstring("FROM \"./my model.gguf\"\nPARAMETER stop \"<|im_end|>\"\n") &&
                            ContainsSubstring(R"({{ "\"<|im_end|><|im_start|>assistant: \"" }})"));

  CHECK_THAT(run_prefopt({"export", job.folder, file, "--gguf", "q8_0"}).err, ContainsSubstring("exists"));
  REQUIRE(run_prefopt({"export", job.folder, job.scratch.path("out/small.gguf"), "--gguf", "q8_0"}).status ==
          0);
  CHECK(contents(job.scratch.path("out/Modelfile")) == modelfile);
  CHECK_THAT(contents(job.scratch.path("out/small.Modelfile")), ContainsSubstring("./small.gguf"));

  const std::string edited = modelfile + "SYSTEM Be brief.\n";
  job.scratch.write("out/Modelfile", edited);
  for (int again = 0; again < 2; ++again) {
    fs::remove(file);
    REQUIRE(run_prefopt({"export", job.folder, file, "--gguf", "f32"}).status == 0);
  }
  CHECK(contents(job.scratch.path("out/Modelfile")) == modelfile);
  CHECK(contents(job.scratch.path("out/Modelfile.1")) == edited);
  CHECK_FALSE(fs::exists(job.scratch.path("out/Modelfile.2")));
}

TEST_CASE("a private run's GGUF file has its ledger") {
  if (!PREFOPT_GGUF) SKIP("this build writes no GGUF");
  const Job job;
  job.complete({"training.max_steps=1", "privacy.dp_enabled=true"});
  REQUIRE(run_prefopt({"export", job.folder, job.scratch.path("m.gguf"), "--gguf", "q8_0"}).status == 0);
  CHECK(contents(job.scratch.path("m.gguf")).find(contents(job.folder / "model/privacy.json")) !=
        std::string::npos);
}

TEST_CASE("a model or a tokenizer that llama.cpp would run otherwise is refused by name") {
  const Job job;
  const auto [name, message] =
      GENERATE(table<std::string, std::string>({{"gemma4_text", "final_logit_softcapping"},
                                                {"smollm3, listed", "layers without RoPE"},
                                                {"qwen3", "YaRN with its own"},
                                                {"qwen3_moe, idle experts", "norm_topk_prob"},
                                                {"granitemoehybrid, experts", "a shared MLP"},
                                                {"llama", "splits text in a way"}}));
  const fs::path model = family_in(job, name, false);
  fs::copy_file("tests/fixtures/tokenizers/removed/tokenizer.json", model / "tokenizer.json",
                fs::copy_options::overwrite_existing);
  const Outcome outcome = run_prefopt({"export", model, job.scratch.path("m.gguf"), "--gguf", "f16"});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, ContainsSubstring(message));
  CHECK_FALSE(fs::exists(job.scratch.path("m.gguf")));
}

}  // namespace
}  // namespace prefopt::test
