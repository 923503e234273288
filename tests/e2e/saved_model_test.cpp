// What a run saves works as it was measured, or says why not.

#include <cstring>

#include "base/text/unicode.h"
#include "formats/safetensors_header.h"
#include "support/job.h"

namespace prefopt::test {
namespace {

/// Sets some of the embedding's values in a copy of the tiny model.
void edit_embedding(const fs::path& model, size_t first, size_t count, float value) {
  const fs::path path = model / "model.safetensors";
  const int64_t begin =
      read_safetensors_header(File(path, File::Mode::read)).at("model.embed_tokens.weight").begin;
  std::string bytes = contents(path);
  for (size_t index = first; index < first + count; ++index)
    std::memcpy(&bytes.at(begin + 4 * index), &value, sizeof value);
  write_file(path, bytes);
}

std::string tiny_in_bf16(const Scratch& scratch) {
  REQUIRE(run_prefopt({"export", kTinyModel, scratch.path("bf16"), "--dtype", "bf16"}).status == 0);
  return scratch.path("bf16");
}

std::string dtype_of(const fs::path& model) { return read_json_object(model / "config.json").at("dtype"); }

void check_warned_everywhere(const Job& job, const std::string& text) {
  const char* result = fs::exists(job.folder / "model") ? "model/README.md" : "adapter/README.md";
  CHECK_THAT(job.summary()["warnings"].dump(), ContainsSubstring(text));
  CHECK_THAT(contents(job.folder / result), ContainsSubstring(text));
  REQUIRE(run_prefopt({"report", job.folder}).status == 0);
  CHECK_THAT(contents(job.folder / "report.html"), ContainsSubstring(text));
}

TEST_CASE("a model whose EOS is not the template's end of turn stops there once it is tuned") {
  const Job job, adapted;
  const std::string base = job.scratch.copy_model("base", {{"eos_token_id", 1}});
  job.scratch.write("base/generation_config.json", R"({"eos_token_id": 1})");
  job.scratch.write("base/tokenizer_config.json", R"({"eos_token": "</s>"})");
  job.complete(
      {"model.path=" + base, "objective.algo=sft", "training.epochs=6", "training.learning_rate=1e-2"});
  CHECK(read_json_object(job.folder / "model/generation_config.json")["eos_token_id"] == Json::array({1, 3}));
  const Json answer = Json::parse(run_prefopt({"generate", job.folder, "--prompt", "Is it?", "--json"}).out);
  CHECK(answer["finish_reason"] == "stop");
  CHECK(answer["token_ids"].back() == 3);

  adapted.complete({"model.path=" + base, "lora.rank=2", "training.max_steps=1"});
  check_warned_everywhere(adapted, "pass eos_token_id=3");
  REQUIRE(run_prefopt({"export", adapted.folder, job.scratch.path("merged"), "--merge"}).status == 0);
  CHECK(read_json_object(job.scratch.path("merged/generation_config.json"))["eos_token_id"] ==
        Json::array({1, 3}));

  const std::string endless =
      job.scratch.write("chat.jinja", "{% for m in messages %}{{ m.content }}\n\n{% endfor %}");
  Job().check_refused({"model.chat_template=" + endless}, "would never stop");
}

TEST_CASE("LoRA stops at an end of turn that the base model has never learnt") {
  const Job job;
  const std::string base = job.scratch.copy_model("base");
  edit_embedding(base, size_t{3} * 40, 40, 0);
  const Strings settings{"model.path=" + base, "training.max_steps=1"};
  job.check_refused(settings + Strings{"lora.rank=2"}, "are zero (\"<|im_end|>\")");
  job.complete(settings + Strings{"lora.rank=2", "lora.modules_to_save=[embed_tokens, lm_head]"});
  CHECK_THAT(Job().complete(settings), !ContainsSubstring("warning"));
}

TEST_CASE("auto saves in fp32 only where the source's type would round the training away") {
  const Scratch scratch;
  const Strings ranks = GENERATE(Strings{}, Strings{"distributed.processes=2", "distributed.shard=optimizer",
                                                    "training.precision=bf16"});
  const Strings settings = ranks + Strings{"model.path=" + tiny_in_bf16(scratch), "training.max_steps=2"};
  const Job slight, strong, stated;
  CHECK_THAT(slight.complete(settings + Strings{"training.learning_rate=1e-5", "output.save_steps=2"}),
             ContainsSubstring("saving in fp32, since rounding to bf16") && !ContainsSubstring("warning"));
  CHECK(slight.summary()["dtype"] == "fp32");
  CHECK(dtype_of(slight.folder / "model") == "float32");
  CHECK((slight.weights() == weights_in(slight.folder / "checkpoints/step-000002")));
  REQUIRE(run_prefopt({"export", slight.folder / "checkpoints/step-000002", scratch.path("out")}).status ==
          0);
  CHECK(dtype_of(scratch.path("out")) == "float32");
  CHECK_THAT(run_prefopt({"export", slight.folder, scratch.path("narrow"), "--dtype", "bf16"}).err,
             ContainsSubstring("were rounded"));

  CHECK_THAT(strong.complete(settings + Strings{"training.learning_rate=1e-2"}),
             !ContainsSubstring("rounding"));
  CHECK(dtype_of(strong.folder / "model") == "bfloat16");

  stated.complete(settings + Strings{"training.learning_rate=1e-5", "output.dtype=bf16"});
  CHECK(dtype_of(stated.folder / "model") == "bfloat16");
  check_warned_everywhere(stated, "output.dtype=fp32 keeps the training whole");
}

TEST_CASE("a merge keeps a slight update in fp32, or says on the card what a stated type costs") {
  const Job job;
  const auto [rate, expected] =
      GENERATE(table<std::string, std::string>({{"1e-5", "float32"}, {"1e-1", "bfloat16"}}));
  job.complete({"model.path=" + tiny_in_bf16(job.scratch), "lora.rank=2", "training.max_steps=2",
                "training.learning_rate=" + rate});
  REQUIRE(run_prefopt({"export", job.folder, job.scratch.path("auto"), "--merge"}).status == 0);
  CHECK(dtype_of(job.scratch.path("auto")) == expected);
  REQUIRE(
      run_prefopt({"export", job.folder, job.scratch.path("stated"), "--merge", "--dtype", "bf16"}).status ==
      0);
  CHECK((contents(job.scratch.path("stated/README.md")).find("rounding to bf16 adds") != std::string::npos) ==
        (expected == "float32"));
}

TEST_CASE("a warning of the log reaches the summary, the report and the card, also from before a resume") {
  const Job job;
  const std::string rows = job.scratch.write("<b>[rows].jsonl", contents(kOwnRows) + "{\n");
  const Strings settings{"data.train=" + rows, "data.on_bad_row=skip", "training.max_steps=3",
                         "output.save_steps=1", "output.keep_checkpoints=3"};
  job.complete(settings);
  fs::remove(job.folder / "checkpoints/step-000003/manifest.json");
  for (int resume = 0; resume < 2; ++resume) {
    fs::remove(job.folder / "summary.json");
    job.complete(settings);
  }
  check_warned_everywhere(job, "the checkpoint of step 3 is damaged");
  check_warned_everywhere(job, ".jsonl:113: not valid JSON");
  CHECK_THAT(contents(job.folder / "model/README.md"), ContainsSubstring(R"(\<b\>\[rows\].jsonl:113)"));
}

TEST_CASE("a base whose last value was edited is not taken for the one that a run began with") {
  const Job job;
  const std::string base = job.scratch.copy_model("base");
  const std::string reference = job.scratch.copy_model("reference");
  const Strings settings{"model.path=" + base, "model.reference=" + reference, "lora.rank=2",
                         "training.max_steps=2", "output.save_steps=1"};
  job.complete(settings);
  fs::remove(job.folder / "summary.json");
  edit_embedding(base, size_t{509} * 40 - 1, 1, 0.5);
  job.check_refused(settings, "other contents of the model's weights");
  edit_embedding(reference, size_t{509} * 40 - 1, 1, 0.5);
  job.check_refused(settings, "other contents of model.reference");
  CHECK_THAT(run_prefopt({"export", job.folder, job.scratch.path("merged"), "--merge"}).err,
             ContainsSubstring("trained on other weights"));
}

TEST_CASE("a base whose file is spoilt during the run costs the run nothing") {
  const Job job;
  const std::string base = tiny_in_bf16(job.scratch);
  Process run(job.command({"model.path=" + base, "training.max_steps=60"}));
  run.await("\nstep ");
  fs::resize_file(base + "/model.safetensors", 0);
  CHECK(run.finish().status == 0);
  CHECK(dtype_of(job.folder / "model") == "float32");
}

TEST_CASE("an export of a model that prefopt did not train keeps its tokenizer's class") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  scratch.write("model/tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  REQUIRE(run_prefopt({"export", model, scratch.path("out")}).status == 0);
  CHECK(read_json_object(scratch.path("out/tokenizer_config.json"))["tokenizer_class"] == "LlamaTokenizer");
  CHECK_FALSE(fs::exists(scratch.path("out/prefopt.json")));
}

}  // namespace
}  // namespace prefopt::test
