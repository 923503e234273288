// What a run leaves for people: samples, the report, TensorBoard's events and the card.
#include <cstring>
#include <ranges>

#include "support/job.h"
#include "support/mock_hub.h"

namespace prefopt::test {
namespace {

/// The steps of a run's events, after the first, which has the file's version. tests/parity has TensorBoard's
/// own reader check the rest.
std::vector<int> event_steps(const fs::path& run) {
  const auto files = snapshot(run / "tensorboard");
  REQUIRE(files.size() == 1);
  std::vector<int> steps;
  for (std::string_view rest = files.begin()->second; !rest.empty();) {
    uint64_t size = 0;
    std::memcpy(&size, rest.data(), sizeof size);
    if (rest.at(21) == '\x10') steps.push_back(rest.at(22));
    rest = rest.substr(size + 16);
  }
  return steps;
}

std::string answer_of(const std::string& model, const Strings& flags) {
  const Json line =
      parse_json(run_prefopt(Strings{"generate", model, "--max-tokens", "6", "--json"} + flags).out);
  return line["text"].get<std::string>() + (line["finish_reason"] == "length" ? " […]" : "");
}

TEST_CASE("a resumed run keeps its first samples, and has each step once in its events") {
  const Job job;
  const Strings settings{"output.sample_prompts=Why?",
                         "output.sample_max_tokens=6",
                         "training.max_steps=4",
                         "output.save_steps=3",
                         "training.learning_rate=0.03",
                         "objective.algo=sft",
                         GENERATE("lora.rank=2", "distributed.processes=2")};
  job.complete(settings);
  const Json samples = job.summary()["samples"];
  CHECK(samples[0]["before"] == answer_of(kTinyModel, {"--prompt", "Why?"}));
  CHECK(samples[0]["after"] == answer_of(job.folder, {"--prompt", "Why?"}));
  CHECK(samples[0]["after"] != samples[0]["before"]);
  const std::string checkpoint = job.folder / "checkpoints/step-000003";
  REQUIRE(run_prefopt({"export", checkpoint, job.scratch.path("exported")}).status == 0);
  Strings hot{"--prompt", "Why?", "--temperature", "3"};
  if (settings.back() == "lora.rank=2") hot = hot + Strings{"--base", kTinyModel};
  CHECK(answer_of(checkpoint, hot) == answer_of(job.scratch.path("exported"), hot));

  fs::remove(job.folder / "summary.json");
  CHECK_THAT(job.complete(settings + Strings{"output.sample_prompts=['How?', 'Why?']"}),
             ContainsSubstring("resuming"));
  CHECK(job.summary()["samples"][1] == samples[0]);
  CHECK_FALSE(job.summary()["samples"][0].contains("before"));
  CHECK(event_steps(job.folder) == std::vector{0, 1, 2, 3, 4, 4});
}

TEST_CASE("samples take the form of the training rows") {
  const Job job;
  const auto [row, prompt] = GENERATE(table<std::string, std::string>(
      {{R"({"prompt": "a", "chosen": " b", "rejected": " c"})", "Why?"},
       {R"({"chosen": "\n\nHuman: a\n\nAssistant: b", "rejected": "\n\nHuman: a\n\nAssistant: c"})",
        "\n\nHuman: Why?\n\nAssistant:"}}));
  job.complete({"data.train=" + job.scratch.write("rows.jsonl", row), "data.eval=null", "data.as_chat=false",
                "output.sample_prompts=Why?", "output.sample_max_tokens=6"});
  CHECK(job.summary()["samples"][0]["before"] == answer_of(kTinyModel, {"--raw", "--prompt", prompt}));
}

TEST_CASE("a run leaves a report and a card, and `report` compares runs") {
  const Job first;
  const Job second;
  first.complete({"training.max_steps=2"});
  second.complete({"training.max_steps=2", "privacy.dp_enabled=true", "objective.beta=0.3"});
  const std::string page = contents(first.folder / "report.html");
  const std::string loss = fmt::format("{:.4f}", first.metrics().back()["eval_loss"].get<double>());
  for (const std::string& part :
       Strings{"Reward margin", "Speed", "Peak memory", "rows kept</th><td>112", loss})
    CHECK_THAT(page, ContainsSubstring(part));
  CHECK_THAT(contents(first.folder / "model/README.md"),
             ContainsSubstring("`tiny-model`") && ContainsSubstring("training.max_steps: `2`") &&
                 ContainsSubstring(loss) && !ContainsSubstring("base_model:"));
  for (const char* file : {"report.html", "model/README.md"}) {
    CHECK_THAT(contents(second.folder / file),
               ContainsSubstring("ε = ") && !ContainsSubstring("training rows kept") &&
                   !ContainsSubstring("Speed") && !ContainsSubstring("training time"));
  }

  CHECK(run_prefopt({"report", first.folder}).status == 0);
  CHECK(contents(first.folder / "report.html") == page);
  const std::string both = first.scratch.path("both.html");
  REQUIRE(run_prefopt({"report", first.folder, second.folder, "-o", both}).status == 0);
  CHECK_THAT(contents(both), ContainsSubstring("<th>objective.beta</th><td>auto</td><td>0.3</td>") &&
                                 ContainsSubstring("Privacy spent") &&
                                 ContainsSubstring(second.folder.string()) &&
                                 !ContainsSubstring("<th>training.max_steps"));
  CHECK(run_prefopt({"report", first.folder, "-o", first.folder / "metrics.jsonl"}).status == 2);
  CHECK(run_prefopt({"report", kTinyModel}).status == 2);
}

TEST_CASE(
    "a card keeps the base, the licence and the data sets through SFT, a merge and DPO, and has no path") {
  std::map<std::string, std::string> files{
      {"README.md",
       "\xEF\xBB\xBF---\r\nlicense: other\r\nlicense_name: mine\r\ndatasets: [org/pretraining]\r\n---\r\n# A "
       "model\r\n"},
      {"train.jsonl", contents("configs/data/short-answers.train.jsonl")}};
  for (const auto& entry : fs::directory_iterator(kTinyModel))
    files.emplace(entry.path().filename(), contents(entry.path()));
  const MockHub hub(files);
  const Job sft, dpo;
  const Outcome first = sft.train(
      {"model.path=org/model", "data.train=hf://datasets/org/data/train.jsonl", "objective.algo=sft",
       "lora.rank=2", "training.max_steps=1", "privacy.dp_enabled=true"},
      {"HF_HUB_OFFLINE=0", "HF_ENDPOINT=" + hub.endpoint(), "HF_HUB_CACHE=" + sft.scratch.path("hub")});
  CAPTURE(first.err);
  REQUIRE(first.status == 0);
  const std::string merged = dpo.scratch.path("my models/merged");
  REQUIRE(run_prefopt({"export", sft.folder, merged, "--merge"}, {"HF_HUB_CACHE=" + sft.scratch.path("hub")})
              .status == 0);
  dpo.scratch.write("a client/rows.jsonl", files["train.jsonl"] + "not a row\n");
  const std::string rows = dpo.scratch.path(GENERATE("a client/rows.jsonl", "a client/*.jsonl"));
  dpo.complete(
      {"model.path=" + merged, "data.train=" + rows, "data.on_bad_row=skip", "training.max_steps=1"});
  for (const fs::path& folder : {sft.folder / "adapter", fs::path(merged), dpo.folder / "model"}) {
    CHECK_THAT(contents(folder / "README.md"),
               ContainsSubstring("\nbase_model: \"org/model\"\n") &&
                   ContainsSubstring("\nlicense: \"other\"\nlicense_name: \"mine\"\n") &&
                   ContainsSubstring("\ndatasets: [\"org/data\"]\n") && !ContainsSubstring("client") &&
                   !ContainsSubstring("my models") &&
                   !ContainsSubstring(fs::temp_directory_path().string() + "/") &&
                   !ContainsSubstring("configs/"));
  }
}

TEST_CASE("a run that fails leaves a report too") {
  const Job job;
  REQUIRE(job.train({"training.learning_rate=1e38", "training.optimizer=sgd", "training.max_grad_norm=0",
                     "objective.beta=100"})
              .status == 1);
  CHECK_THAT(contents(job.folder / "report.html"),
             ContainsSubstring("4 so far; not finished") && ContainsSubstring("3 steps were skipped"));
}

TEST_CASE("init writes a config that trains, and replaces nothing") {
  const Job job;
  const std::string folder = job.scratch.path("it's: #new");
  CHECK_THAT(run_prefopt({"init", folder}).out, ContainsSubstring("it'\\''s: #new/config.yaml'"));
  CHECK(contents(folder + "/data/short-answers.train.jsonl") == contents(kOwnRows));
  CHECK(contents(folder + "/config.schema.json") == run_prefopt({"options", "--schema"}).out);
  CHECK(run_prefopt({"train", folder + "/config.yaml", std::string("model.path=") + kTinyModel,
                     "training.max_steps=1", "output.dir=" + job.folder.string()})
            .status == 0);
  fs::remove(folder + "/config.yaml");
  const auto before = snapshot(folder);
  CHECK(run_prefopt({"init", folder}).status == 2);
  CHECK((snapshot(folder) == before));
}

TEST_CASE("every command has help with an example, and the version names the build") {
  const std::string help = run_prefopt({"--help"}).out;
  for (const std::string command :
       {"init", "import", "inspect", "plan", "prepare", "train", "eval", "generate", "report", "export",
        "consolidate", "privacy", "options", "completion", "selftest"}) {
    CHECK_THAT(help, ContainsSubstring("  " + command + " "));
    const std::string own = run_prefopt({command, "--help"}).out;
    const std::string both = help + own;
    for (const auto line : std::views::split(both, '\n')) CHECK(std::ranges::distance(line) <= 80);
    CHECK_THAT(own.substr(std::min(own.find("Example: "), own.size())),
               ContainsSubstring("prefopt " + command));
  }
  CHECK_THAT(run_prefopt({"--version"}).out, ContainsSubstring("\ncommit: ") &&
                                                 ContainsSubstring("\nLibTorch: 2.") &&
                                                 ContainsSubstring("\nCUDA: "));
}

TEST_CASE("only a terminal gets colour, and not with NO_COLOR") {
  CHECK_THAT(run_prefopt({"trian"}, {"NO_COLOR="}, true).err, ContainsSubstring("\x1b[1;31merror: \x1b[0m"));
  CHECK_THAT(run_prefopt({"trian"}, {"NO_COLOR=1"}, true).err,
             ContainsSubstring("error: ") && !ContainsSubstring("\x1b[1;"));
  CHECK_THAT(run_prefopt({"trian"}, {"NO_COLOR="}).err, !ContainsSubstring("\x1b"));
}

}  // namespace
}  // namespace prefopt::test
