// `prefopt plan`, and runs under a memory limit.

#include <iterator>
#include <sstream>

#include "support/job.h"

namespace prefopt::test {
namespace {

/// A folder with a `config.json` of that shape and no weights.
Strings shaped(const Scratch& scratch, const Json& shape) {
  Json config = read_json_object(fs::path(kTinyModel) / "config.json");
  config.update(shape);
  scratch.write("shape/config.json", config.dump());
  return {"model.path=" + scratch.path("shape"), std::string("model.tokenizer=") + kTinyModel};
}

Strings mistral(const Scratch& scratch) {
  return shaped(scratch, {{"vocab_size", 32768},
                          {"hidden_size", 4096},
                          {"intermediate_size", 14336},
                          {"num_hidden_layers", 32},
                          {"num_attention_heads", 32},
                          {"num_key_value_heads", 8},
                          {"head_dim", 128},
                          {"tie_word_embeddings", false}}) +
         Strings{"training.device=cuda"};
}

/// Small weights, and activations of 0.2 MB for each row.
Strings deep(const Scratch& scratch) {
  return shaped(scratch, {{"num_hidden_layers", 24}, {"intermediate_size", 1024}, {"hidden_size", 16}}) +
         Strings{"model.random_weights=true",   "data.eval=null",
                 "training.max_steps=2",        "training.optimizer=sgd",
                 "training.learning_rate=0.01", "training.effective_batch_size=12"};
}

Json plan(const Strings& arguments) {
  const Outcome outcome = run_prefopt(Strings{"plan", kTinyConfig, "--json"} + arguments);
  CAPTURE(arguments, outcome.err);
  REQUIRE(outcome.status == 0);
  return Json::parse(outcome.out);
}

Strings words_of(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

TEST_CASE("a plan has the steps and the choices that the run then has") {
  const Strings settings = GENERATE(Strings{"training.epochs=0.3", "training.batch_size=3"},
                                    Strings{"training.epochs=0.2", "privacy.dp_enabled=true", "lora.rank=2"});
  const Job job;
  const Json planned = plan(settings + Strings{"output.dir=" + job.folder.string()});
  CHECK_FALSE(fs::exists(job.folder));
  job.complete(settings);
  for (const char* key :
       {"steps", "effective_batch_size", "batch_size", "gradient_accumulation_steps", "micro_batch_tokens"})
    CHECK(planned.at(key) == job.summary().at(key));
  int64_t sum = 0;
  for (const Json& part : planned["bytes"]) sum += part.get<int64_t>();
  CHECK(planned["peak_bytes"] == sum);
  CHECK(planned["fits"] == true);
  CHECK((planned["bytes"]["privacy"] > 0) == (settings.size() == 3));
}

TEST_CASE("a plan for GPUs needs neither a GPU nor weights, and counts the state by its formula") {
  constexpr int64_t kParameters = 7'248'023'552;
  const Scratch scratch;
  const Strings resident = mistral(scratch) + Strings{"training.offload=none"};
  const Json one = plan(resident + Strings{"--memory", "80GB"});
  CHECK(one["fits"] == false);
  CHECK(one["bytes"]["weights"] == 2 * kParameters);
  CHECK(one["bytes"]["gradients"] == 4 * kParameters);
  CHECK(one["bytes"]["optimizer"] == 12 * kParameters);
  CHECK(one["remedies"] == Json{"training.offload=auto"});

  const Json eight = plan(mistral(scratch) + Strings{"--memory", "80GB", "--ranks", "8"});
  CHECK(eight["fits"] == true);
  CHECK(eight["shard"] == "optimizer");
  CHECK(eight["bytes"]["optimizer"] == 12 * kParameters / 8);
  CHECK(eight["effective_batch_size"] == one["effective_batch_size"]);
  CHECK_THAT(run_prefopt(Strings{"plan", kTinyConfig, "--memory", "80GB"} + resident).out,
             ContainsSubstring("it does not fit in 80.0 GB") && ContainsSubstring("weights        14.5 GB"));
}

TEST_CASE("auto offloads where nothing else fits, and the host's memory must have room for that") {
  constexpr int64_t kParameters = 7'248'023'552;
  const Scratch scratch;
  const Strings one_gpu = mistral(scratch) + Strings{"--memory", "80GB"};
  const Json offloaded = plan(one_gpu);
  CHECK(offloaded["fits"] == true);
  CHECK(offloaded["offload"] == "optimizer");
  CHECK(offloaded["bytes"]["optimizer"] < 200'000'000);
  CHECK((offloaded["host_bytes"] > 12 * kParameters && offloaded["host_bytes"] < 13 * kParameters));
  CHECK(offloaded["host_memory_bytes"].is_null());
  CHECK(plan(one_gpu + Strings{"--ranks", "2"})["offload"] == "none");
  CHECK(plan(one_gpu + Strings{"--ranks", "2", "training.offload=optimizer"})["shard"] == "optimizer");
  CHECK(plan(one_gpu + Strings{"lora.rank=16"})["host_bytes"] == 0);

  const Strings small_host = one_gpu + Strings{"--host-memory", "64GB"};
  const Json refused = plan(small_host);
  CHECK(refused["fits"] == false);
  CHECK(refused["remedies"] == Json{"4 ranks, with distributed.shard=optimizer",
                                    "2 ranks, with distributed.shard=full", "training.optimizer=adamw_8bit",
                                    "lora.rank=16", "lora.rank=16 model.quantization=nf4"});
  CHECK_THAT(run_prefopt(Strings{"plan", kTinyConfig} + small_host).out,
             ContainsSubstring("does not fit in its 64.0 GB"));
  // With a limit below the card's size, one remedy is a limit that needs no offloading.
  const Json limited = plan(
      mistral(scratch) + Strings{"training.memory_limit=70GB", "--memory", "200GB", "--host-memory", "32GB"});
  CHECK_THAT(limited["remedies"][0].get<std::string>(), ContainsSubstring("training.memory_limit=13"));
  const Json eight_bits = plan(small_host + Strings{"training.optimizer=adamw_8bit"});
  CHECK(eight_bits["fits"] == true);
  CHECK(offloaded["host_bytes"].get<int64_t>() - eight_bits["host_bytes"].get<int64_t>() ==
        6 * kParameters - 8 * kParameters / 256);
}

TEST_CASE("all weights of an 8B, a 3B and a 32B fit their cards at 2,048 tokens, with exact AdamW") {
  const auto [hidden, inner, layers, heads, vocabulary, memory, ranks] =
      GENERATE(table<int, int, int, int, int, std::string, std::string>({
          {4096, 14336, 32, 32, 128256, "80GB", "1"},
          {3072, 8192, 28, 24, 128256, "24GB", "1"},
          {5120, 25600, 64, 64, 151936, "80GB", "8"},
      }));
  const Scratch scratch;
  const Json made =
      plan(shaped(scratch, {{"vocab_size", vocabulary},
                            {"hidden_size", hidden},
                            {"intermediate_size", inner},
                            {"num_hidden_layers", layers},
                            {"num_attention_heads", heads},
                            {"num_key_value_heads", 8},
                            {"head_dim", 128},
                            {"tie_word_embeddings", memory == "24GB"}}) +
           Strings{"training.device=cuda", "data.max_length=2048", "--memory", memory, "--ranks", ranks});
  CHECK(made["fits"] == true);
  CHECK(made["offload"] == "optimizer");
}

TEST_CASE("a 70B fits one GPU with QLoRA, eight with LoRA, and thirty-two in full, by the least sharding") {
  constexpr double kInLayers = 68'451'041'280, kOutside = 2 * 128'256 * 8192;
  const Scratch scratch;
  const Strings large = shaped(scratch, {{"vocab_size", 128256},
                                         {"hidden_size", 8192},
                                         {"intermediate_size", 28672},
                                         {"num_hidden_layers", 80},
                                         {"num_attention_heads", 64},
                                         {"num_key_value_heads", 8},
                                         {"head_dim", 128},
                                         {"tie_word_embeddings", false}}) +
                        Strings{"training.device=cuda", "--memory", "80GB"};
  const Json quantized = plan(large + Strings{"lora.rank=1", "model.quantization=nf4"});
  CHECK(quantized["fits"] == true);
  CHECK(std::abs(quantized["bytes"]["weights"].get<double>() / (kInLayers * 4.127 / 8 + 2 * kOutside) - 1) <
        2e-3);
  for (const Strings& job : {Strings{"lora.rank=16", "--ranks", "8"}, Strings{"--ranks", "32"}}) {
    const Json sharded = plan(large + job);
    CHECK(sharded["fits"] == true);
    CHECK(sharded["shard"] == "full");
  }
  CHECK(plan(large + Strings{"lora.rank=16", "--ranks", "8", "training.compile_model=true"})["remedies"][0] ==
        "training.compile_model=false");
}

TEST_CASE("gpt-oss-20b with LoRA fits 16 GB at 2,048 tokens, with its experts in 4 bits") {
  constexpr double kInExperts = 24.0 * 32 * 3 * 2880 * 2880, kInHead = 201'088 * 2880,
                   kInAttention = 24 * 9216 * 2880;
  const Scratch scratch;
  const Json made =
      plan(shaped(scratch, {{"model_type", "gpt_oss"},
                            {"architectures", {"GptOssForCausalLM"}},
                            {"vocab_size", 201088},
                            {"hidden_size", 2880},
                            {"intermediate_size", 2880},
                            {"num_hidden_layers", 24},
                            {"num_attention_heads", 64},
                            {"num_key_value_heads", 8},
                            {"head_dim", 64},
                            {"num_local_experts", 32},
                            {"num_experts_per_tok", 4},
                            {"sliding_window", 128},
                            {"attention_bias", true},
                            {"tie_word_embeddings", false},
                            {"quantization_config", {{"quant_method", "mxfp4"}}}}) +
           Strings{"training.device=cuda", "lora.rank=16", "data.max_length=2048", "--memory", "16GB"});
  CHECK(made["fits"] == true);
  // The embedding stays on the host.
  CHECK(std::abs(made["bytes"]["weights"].get<double>() /
                     (kInExperts * 4.25 / 8 + 2 * (kInHead + kInAttention)) -
                 1) < 5e-3);
}

TEST_CASE("on a GPU, a mixture that is short of memory recomputes layers and keeps its streams long") {
  const Scratch scratch;
  const Json planned = plan(shaped(scratch, {{"model_type", "qwen3_moe"},
                                             {"architectures", {"Qwen3MoeForCausalLM"}},
                                             {"vocab_size", 151936},
                                             {"hidden_size", 2048},
                                             {"num_hidden_layers", 48},
                                             {"num_attention_heads", 32},
                                             {"num_key_value_heads", 4},
                                             {"head_dim", 128},
                                             {"num_experts", 128},
                                             {"num_experts_per_tok", 8},
                                             {"moe_intermediate_size", 768},
                                             {"tie_word_embeddings", false}}) +
                            Strings{"training.device=cuda", "lora.rank=16",
                                    "training.effective_batch_size=512", "--memory", "83GB"});
  CHECK(planned["fits"] == true);
  CHECK(planned["micro_batch_tokens"] == 8192);
  CHECK(planned["recomputed_layers"] > 0);
}

TEST_CASE("the shipped configs for large models train the tiny one") {
  const std::string name = GENERATE("qlora", "zero3");
  const Job job;
  const Outcome outcome = run_prefopt(
      {"train", "slurm/configs/qwen3-32b-" + name + ".yaml", std::string("model.path=") + kTinyModel,
       std::string("data.train=") + kOwnRows, "training.device=cpu", "distributed.processes=2",
       "training.max_steps=1", "output.dir=" + job.folder.string()});
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  CHECK_THAT(outcome.err,
             ContainsSubstring(name == "qlora" ? "quantised to NF4"
                                               : "the weights, the gradients and the optimizer are sharded"));
}

TEST_CASE("remedies hold the effective batch size, and know of sharding and of the reference") {
  const Scratch scratch, other;
  const Strings on_gpus = mistral(scratch) + Strings{"--memory", "80GB", "--host-memory", "32GB"};
  const Strings stated{"training.effective_batch_size=null", "training.batch_size=4",
                       "training.gradient_accumulation_steps=16"};
  const std::string more = plan(on_gpus + stated)["remedies"][0];
  const Json followed =
      plan(on_gpus + stated + Strings{"--ranks", "4"} + words_of(more.substr(more.find("distributed"))));
  CHECK(followed["fits"] == true);
  CHECK(followed["effective_batch_size"] == 64);
  CHECK(plan(on_gpus + Strings{"--ranks", "8", "distributed.shard=none"})["remedies"] ==
        Json{"distributed.shard=optimizer", "distributed.shard=full"});
  mistral(other);
  CHECK(plan({"--memory", "8GB", "model.reference=" + other.path("shape")})["remedies"] ==
        Json{"model.reference=null"});
}

TEST_CASE("a long prompt's pairs share one micro-batch where there is room, unless a size is stated") {
  const Job job;
  std::string rows;
  for (const auto& [better, worse] : {std::pair{5, 6}, {5, 7}, {6, 7}, {7, 8}}) {
    rows += Json{{"prompt_ids", std::vector(900, 4)},
                 {"chosen_ids", std::vector(101, better)},
                 {"rejected_ids", std::vector(101, worse)}}
                .dump() +
            "\n";
  }
  const Strings settings{"data.train=" + job.scratch.write("rows.jsonl", rows), "data.eval=null",
                         "data.shuffle=false"};
  job.complete(settings);
  CHECK(job.metrics()[0]["tokens_computed"] == 900 + 4 * 100);
  CHECK(plan(settings)["stream_tokens"] == 900 + 4 * 100);
  CHECK(plan(settings + Strings{"training.micro_batch_tokens=1024"})["stream_tokens"] == 900 + 2 * 100);
}

TEST_CASE("a private run is planned for its data.max_length, whatever its rows") {
  const Strings settings{"privacy.dp_enabled=true", "data.max_length=100000000", "training.memory_limit=1GB"};
  const Json planned = plan(settings);
  CHECK(planned["fits"] == false);
  CHECK(planned["peak_bytes"] < 300'000'000);
  CHECK_THAT(planned["remedies"][0].get<std::string>(), ContainsSubstring("data.max_length="));
}

TEST_CASE("a plan refuses sizes that it cannot use") {
  for (const Strings& flags :
       {Strings{"--memory", "80"}, Strings{"--memory", "much"}, Strings{"--ranks", "0"}}) {
    const Outcome outcome = run_prefopt(Strings{"plan", kTinyConfig} + flags);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, ContainsSubstring(flags[0]));
  }
}

TEST_CASE("local ranks share a limit equally") {
  CHECK(plan({"training.memory_limit=3GB", "--ranks", "4"})["memory_bytes"] == 750'000'000);
  const Job job;
  job.complete({"training.memory_limit=3GB", "distributed.processes=2", "training.max_steps=1"});
  CHECK(job.summary()["memory_limit"] == 1'500'000'000);
}

TEST_CASE("less memory makes for shorter streams and then for recomputing, and for the same run") {
  const Job ample;
  ample.complete(deep(ample.scratch));
  CHECK(ample.summary()["micro_batch_tokens"] == 1024);
  const auto [limit, recomputes] = GENERATE(table<int, bool>({{320, false}, {225, true}}));
  const Job tight;
  tight.complete(deep(tight.scratch) + Strings{fmt::format("training.memory_limit={}MB", limit)});
  CHECK(tight.summary()["micro_batch_tokens"] < 1024);
  CHECK((tight.summary()["recomputed_layers"] > 0) == recomputes);
  CHECK(tight.summary()["memory_retries"] == 0);
  check_results_near(tight.results(), ample.results(), 1e-4);
}

TEST_CASE("a run that cannot fit is refused with settings that each make it fit") {
  const Job job;
  const Strings settings = deep(job.scratch) + GENERATE(Strings{"training.memory_limit=260MB",
                                                                "training.gradient_checkpointing=false",
                                                                "training.micro_batch_tokens=1000"},
                                                        Strings{"training.memory_limit=202MB"});
  const Outcome outcome = job.train(settings);
  CHECK(outcome.status == 2);
  CHECK_FALSE(fs::exists(job.folder / "config.yaml"));
  const Json remedies = plan(settings)["remedies"];
  REQUIRE_FALSE(remedies.empty());
  CHECK_THAT(remedies.back().get<std::string>(), ContainsSubstring("training.memory_limit="));
  for (const Json& remedy : remedies) {
    CHECK_THAT(outcome.err, ContainsSubstring("\n  " + remedy.get<std::string>()));
    Job().complete(settings + words_of(remedy));
  }
}

TEST_CASE("a resume keeps the checkpoint's micro-batches, unless they no longer fit") {
  const auto [before, after, kept] =
      GENERATE(table<std::string, std::string, bool>({{"320MB", "auto", true}, {"auto", "218MB", false}}));
  const Job job;
  const Strings settings = deep(job.scratch) + Strings{"output.save_steps=1"};
  job.complete(settings + Strings{"training.memory_limit=" + before});
  const Json first = job.summary();
  for (const char* name : {"summary.json", "model", "checkpoints/step-000002"})
    fs::remove_all(job.folder / name);
  job.complete(settings + Strings{"training.memory_limit=" + after});
  CHECK(job.summary()["resumed_from_step"] == 1);
  CHECK((job.summary()["micro_batch_tokens"] == first["micro_batch_tokens"]) == kept);
}

TEST_CASE("a plan at the largest sizes is right or refused, and never overflows") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("model", {{"hidden_size", 1 << 20},
                                                         {"intermediate_size", 1 << 20},
                                                         {"num_hidden_layers", 4096},
                                                         {"num_attention_heads", 4096},
                                                         {"num_key_value_heads", 4096},
                                                         {"head_dim", 4096}});
  const Strings plan{"plan",    kTinyConfig, "--json", "model.path=" + model, "training.memory_limit=1GB",
                     "--ranks", "4"};
  const Json answer = Json::parse(run_prefopt(plan).out);
  for (const Json& bytes : answer["bytes"]) CHECK(bytes >= 0);
  CHECK(answer["fits"] == false);
  const Outcome outcome = run_prefopt(Strings{"plan", kTinyConfig, "model.path=" + model,
                                              "data.max_length=1000000000", "training.padding=max_length"});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, ContainsSubstring("more than the limit of 100 PB"));
}

}  // namespace
}  // namespace prefopt::test
