// The binary, as a user runs it.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/text/unicode.h"
#include "support/files.h"
#include "support/job.h"
#include "support/mock_hub.h"

namespace prefopt::test {
namespace {

TEST_CASE("the tiny config learns, and fills the run's folder") {
  const std::string algo = GENERATE("dpo", "orpo");
  const Job job;
  const Outcome outcome = job.train({"objective.algo=" + algo, "output.log_steps=4", "output.eval_steps=10"});
  REQUIRE(outcome.status == 0);
  CHECK_THAT(outcome.out, ContainsSubstring("held-out preference_accuracy: "));
  CHECK_THAT(outcome.err, ContainsSubstring("effective batch size 8") &&
                              ContainsSubstring("step 4/14  loss ") && !ContainsSubstring("\r"));

  const auto lines = job.metrics();
  Strings order;
  for (const Json& line : lines)
    order.push_back((line.contains("eval_loss") ? "eval " : "") + line["step"].dump());
  CHECK(order == Strings{"eval 0", "4", "8", "eval 10", "12", "14", "eval 14"});
  CHECK(lines.back()["eval_loss"] < lines.front()["eval_loss"]);
  if (algo == "dpo") CHECK(std::abs(lines.front()["eval_loss"].get<double>() - std::log(2)) < 1e-4);
  for (const char* name :
       {"epoch", "loss", "grad_norm", "learning_rate", "rewards/chosen", "rewards/rejected",
        "rewards/accuracies", "rewards/margins", "logps/chosen", "logps/rejected", "preference_accuracy",
        "tokens", "tokens_computed", "padding_fraction", "memory/peak_bytes", "perf/seconds_per_step",
        "perf/pairs_per_second", "perf/tokens_per_second", "perf/mfu"}) {
    CHECK(lines[1].at(name).is_number());
  }
  const Json summary = job.summary();
  CHECK(summary["steps"] == 14);
  CHECK(summary["effective_batch_size"] == 8);
  CHECK(summary["data"]["train"]["kept"] == 112);
  CHECK(summary["final_metrics"]["eval_loss"] == lines.back()["eval_loss"]);

  const Job next;
  REQUIRE(next.train({"objective.algo=" + algo, "model.path=" + (job.folder / "model").string(),
                      "training.max_steps=1", "output.dtype=bf16"})
              .status == 0);
  CHECK(next.metrics()[0]["eval_logps/chosen"] == lines.back()["eval_logps/chosen"]);
  CHECK(read_json_object(next.folder / "model/config.json")["dtype"] == "bfloat16");
}

TEST_CASE("a terminal gets a bar with loss, accuracy, speed and time left") {
  const Outcome outcome = Job().train({"training.max_steps=2"}, {}, true);
  CHECK_THAT(outcome.err, ContainsSubstring("\r\x1b[Kstep [=====") &&
                              ContainsSubstring("] 1/2  loss 0.6931  accuracy 0.00  ") &&
                              ContainsSubstring(" tokens/s  0:00 left"));
}

TEST_CASE("bad input is one message and exit 2, and leaves an earlier run untouched") {
  const Job job;
  const Scratch& scratch = job.scratch;
  REQUIRE(job.train({"training.max_steps=1"}).status == 0);
  const auto before = snapshot(job.folder);
  const std::string cut = scratch.copy_model("cut");
  fs::resize_file(fs::path(cut) / "model.safetensors", 50'000);
  const MockHub down({},
                     [](const auto&, MockHub::Reply& reply) { reply = {503, {{"Retry-After", "0"}}, ""}; });

  for (const auto& [setting, message] : std::vector<std::pair<std::string, std::string>>{
           {"training.epoch=2", "the nearest known one is training.epochs"},
           {"data.max_length=-1", "data.max_length cannot be"},
           {"objective.orpo_lambda=1", "has no effect"},
           {"training.device=cuda", "training.device is cuda"},
           {"data.columns=[a, b]", "no column \"a\" (found: prompt, chosen, rejected)"},
           {"data.eval=" + scratch.write("rows.jsonl", contents(kOwnRows) + "{"),
            "rows.jsonl:113: not valid JSON"},
           {"data.train=absent.jsonl", "absent.jsonl: cannot read"},
           {"model.path=" + cut, "model.safetensors: the file is cut off"},
           {"model.path=" + scratch.copy_model("wider", {{"intermediate_size", 80}}), "config.json implies"},
           {"model.path=" + scratch.copy_model("other", {{"model_type", "mamba"}}),
            "config.json: the model_type \"mamba\""},
           {"model.path=org/model", "cannot get org/model"},
           {"model.path=" + (job.folder / "model").string(), "would delete"},
           {"output.dir=" + scratch.write("file", "") + "/run", "cannot write to"},
           {"output.dir=/proc/prefopt", "cannot write to"},
           {"output.overwrite=false", "training.max_steps (was 1, now null)"},
       }) {
    const Outcome outcome =
        job.train({"output.overwrite=true", setting},
                  {"HF_HUB_OFFLINE=0", "HF_ENDPOINT=" + down.endpoint(), "CUDA_VISIBLE_DEVICES="});
    CAPTURE(setting, outcome.err);
    CHECK(outcome.status == 2);
    CHECK(outcome.out.empty());
    const std::string error = outcome.err.substr(std::min(outcome.err.find("error: "), outcome.err.size()));
    CHECK_THAT(error, ContainsSubstring(message));
    CHECK(std::ranges::count(error, '\n') == 1);
    CHECK((snapshot(job.folder) == before));
  }
}

TEST_CASE("a folder is left alone, taken up again or replaced") {
  const Job job;
  REQUIRE(job.train({"training.max_steps=2"}).status == 0);
  job.scratch.write("my run/notes.txt", "mine");
  const auto finished = snapshot(job.folder);
  CHECK(job.train({"training.max_steps=2", "training.batch_size=1"}).status == 0);
  CHECK(run_prefopt({"train", job.folder / "config.yaml"}).status == 0);
  CHECK((snapshot(job.folder) == finished));

  const std::string edited = job.scratch.write(
      "my run/config.yaml", replace_all(finished.at("config.yaml"), "algo: dpo", "algo: sft"));
  CHECK_THAT(run_prefopt({"train", edited}).err, ContainsSubstring("was edited afterwards"));
  job.scratch.write("my run/config.yaml", finished.at("config.yaml"));

  fs::remove(job.folder / "summary.json");
  {
    File lock(job.folder / ".lock", File::Mode::append);
    REQUIRE(lock.try_lock());
    CHECK_THAT(job.train({"training.max_steps=2"}).err, ContainsSubstring("another run is writing"));
  }
  CHECK(job.train({"training.max_steps=2"}).status == 0);
  CHECK(job.metrics().size() == 4);

  CHECK(job.train({"training.max_steps=3", "output.overwrite=true"}).status == 0);
  CHECK(job.summary()["steps"] == 3);
  CHECK(contents(job.folder / "notes.txt") == "mine");
}

TEST_CASE("files that no run wrote are never replaced") {
  const Job job;
  const std::string mine = job.scratch.write(GENERATE("my run/config.yaml", "my run/model/weights"), "mine");
  if (mine.ends_with("weights"))
    job.scratch.write("my run/config.yaml", contents("tests/fixtures/format-1/config.yaml"));
  CHECK(job.train({"output.overwrite=true"}).status == 2);
  CHECK(contents(mine) == "mine");
}

TEST_CASE("a run that diverges stops with exit 1, and saves no model") {
  const Job job;
  const Outcome outcome = job.train({"training.learning_rate=1e38", "training.optimizer=sgd",
                                     "training.max_grad_norm=0", "objective.beta=100"});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err,
             ContainsSubstring("step 2 was skipped") && ContainsSubstring("error: stopped at step 4"));
  CHECK(job.metrics().back()["skipped"] == true);
  CHECK_FALSE(fs::exists(job.folder / "model"));
}

TEST_CASE("a hub model is inspected without its weights, trained, and trained again offline") {
  MockHub hub(snapshot(kTinyModel));
  const Job job;
  Strings variables{"HF_HUB_OFFLINE=0", "HF_ENDPOINT=" + hub.endpoint(), "HF_HOME=" + job.scratch.path("hf")};
  CHECK(run_prefopt({"inspect", kTinyConfig, "model.path=org/model"}, variables).status == 0);
  CHECK(std::ranges::none_of(hub.take_requests(),
                             [](const auto& request) { return request.path.ends_with("safetensors"); }));
  const Strings overrides{"model.path=org/model", "training.max_steps=1", "output.overwrite=true"};
  CHECK(job.train(overrides, variables).status == 0);
  CHECK(job.summary()["versions"]["model_commit"] == MockHub::kCommit);
  hub.take_requests();
  variables[0] = "HF_HUB_OFFLINE=1";
  CHECK(job.train(overrides, variables).status == 0);
  CHECK(hub.take_requests().empty());
}

TEST_CASE("random weights need only a config, and another template is saved with the model") {
  const Job job;
  const std::string source = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}";
  job.scratch.write("bare/config.json", contents(fs::path(kTinyModel) / "config.json"));
  REQUIRE(
      job.train({"model.path=" + job.scratch.path("bare"), "model.random_weights=true",
                 std::string("model.tokenizer=") + kTinyModel,
                 "model.chat_template=" + job.scratch.write("chat.jinja", source), "training.max_steps=1"})
          .status == 0);
  CHECK(contents(job.folder / "model/chat_template.jinja") == source);
}

TEST_CASE("inspect marks what is scored, and tells lengths, drops and cuts") {
  const Scratch scratch;
  const std::string rows =
      "data.train=" + scratch.write_gzip("rows.jsonl.gz", R"({"prompt": "a", "chosen": "", "rejected": ""})"
                                                          "\n" +
                                                              contents(kOwnRows));
  CHECK_THAT(run_prefopt({"inspect", kTinyConfig, rows, "data.max_length=64"}).out,
             ContainsSubstring("<|im_start|>assistant\n⟦Canberra.<|im_end|>⟧") && ContainsSubstring("p90") &&
                 ContainsSubstring("1 dropped (identical answers): row 1\n") &&
                 ContainsSubstring("112 with an answer cut: row 2, 3"));
  const auto lines = json_lines(run_prefopt({"inspect", kTinyConfig, rows, "--json"}).out);
  REQUIRE(lines.size() == 112);
  Json expected{{"row", 2}};
  expected.update(json_lines(contents("tests/fixtures/row-ids.jsonl"))[0]);
  CHECK(lines[0] == expected);
}

TEST_CASE("a wrong command is exit 2") {
  CHECK(run_prefopt(
            GENERATE(Strings{}, Strings{"trian"}, Strings{"train"}, Strings{"train", kTinyConfig, "--fast"}))
            .status == 2);
}

TEST_CASE("after prepare, a run trains with the hub down, and its adapter merges") {
  auto files = snapshot(kTinyModel);
  files.merge(
      std::map<std::string, std::string>{{"train.jsonl", contents(kOwnRows)},
                                         {"test.jsonl", contents("configs/data/short-answers.eval.jsonl")}});
  std::atomic<bool> down = false;
  const MockHub hub(files, [&](const auto&, MockHub::Reply& reply) {
    if (down) reply = {503, {}, ""};
  });
  const Job job;
  const Strings variables{"HF_HUB_OFFLINE=0", "HF_ENDPOINT=" + hub.endpoint(),
                          "HF_HOME=" + job.scratch.path("hf"), "PREFOPT_CACHE=" + job.scratch.path("cache")};
  Strings arguments{"model.path=org/model", "data.train=hf://datasets/org/data",
                    "data.eval=hf://datasets/org/data", "lora.rank=2", "training.max_steps=1"};
  const Strings overrides = arguments;
  arguments.insert(arguments.begin(), {"prepare", kTinyConfig});
  REQUIRE(run_prefopt(arguments, variables).status == 0);
  down = true;
  const Outcome outcome = job.train(overrides, variables);
  REQUIRE(outcome.status == 0);
  CHECK_THAT(outcome.err, ContainsSubstring("(split test, 1 file), cached"));
  CHECK(read_json_object(job.folder / "adapter/adapter_config.json")["revision"] == MockHub::kCommit);
  CHECK(run_prefopt({"export", job.folder, job.scratch.path("merged"), "--merge"}, variables).status == 0);
  auto merged = snapshot(job.scratch.path("merged"));
  CHECK_THAT(merged.at("README.md"),
             ContainsSubstring("library_name: transformers\n") &&
                 ContainsSubstring("base_model: \"org/model\"\ndatasets: [\"org/data\"]\n"));
  merged.erase("README.md");
  CHECK(merged.erase("prefopt.json") == 1);
  CHECK(merged.size() == snapshot(kTinyModel).size());
}

TEST_CASE("a config with the SFT term can be switched to SFT alone") {
  const Job plain, switched;
  plain.complete({"objective.algo=sft", "training.max_steps=2"});
  switched.complete({"objective.algo=sft", "training.max_steps=2", "objective.sft_weight=1"});
  CHECK(switched.results() == plain.results());
}

}  // namespace
}  // namespace prefopt::test
