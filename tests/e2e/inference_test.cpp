// `generate` and `eval`, against what transformers and PEFT gave.
#include <set>

#include "support/job.h"

namespace prefopt::test {
namespace {

constexpr const char* kAdapter = "tests/fixtures/peft-adapter";

std::vector<Json> answers(const Strings& arguments) {
  const Outcome outcome = run_prefopt(arguments + Strings{"--json"});
  CAPTURE(arguments, outcome.err);
  REQUIRE(outcome.status == 0);
  return json_lines(outcome.out);
}

TEST_CASE("greedy tokens are transformers' and PEFT's") {
  const Json recorded = read_json_object("tests/fixtures/inference.json");
  std::string counting;
  for (int round = 0; round < 40; ++round) counting += "One, two, three. ";
  const std::string form = GENERATE("chat", "raw");
  const Strings flags =
      Strings{"--max-tokens", "80"} +
      (form == "raw" ? Strings{"--raw", "--prompt", counting}
                     : Strings{"--system", "Be brief.", "--prompt", "Why is ice slippery?"});
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  fs::copy("tests/fixtures/untied-model", model,
           fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  const Json both =
      answers(Strings{"generate", model, "--compare", "tests/fixtures/untied-adapter", "--base", model} +
              flags)
          .at(0);
  CHECK(both["prompt_ids"] == recorded["prompts"][form]);
  CHECK(both["token_ids"] == recorded["answers"][form]);
  CHECK(both["compare"]["token_ids"] == recorded["adapted answers"][form]);
  CHECK(recorded["answers"][form] != recorded["adapted answers"][form]);
  CHECK(recorded["answers"][form].get<std::set<int>>().size() >= 5);  // It is no mere repeat.
}

TEST_CASE("decoding ends with any of the model's stop tokens, which is no part of the text") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  const Json first = answers({"generate", model, "--prompt", "Hi", "--max-tokens", "1"}).at(0);
  CHECK(first["finish_reason"] == "length");
  scratch.write("model/generation_config.json", Json{{"eos_token_id", {3, first["token_ids"][0]}}}.dump());
  const Json stopped = answers({"generate", model, "--prompt", "Hi"}).at(0);
  CHECK(stopped["token_ids"] == first["token_ids"]);
  CHECK(stopped["text"].get<std::string>().empty());
  CHECK(stopped["finish_reason"] == "stop");
}

TEST_CASE("a seed decides the samples, and each prompt has draws of its own") {
  const auto sample = [](const char* seed) {
    const auto lines = answers({"generate", kTinyModel, "--prompt", "Hi", "--prompt", "Hi", "--temperature",
                                "1", "--top-p", "0.9", "--max-tokens", "8", "--seed", seed});
    return std::array{lines.at(0)["token_ids"], lines.at(1)["token_ids"]};
  };
  const auto first = sample("1");
  CHECK(first == sample("1"));
  CHECK(first[0] != first[1]);
  CHECK(first[0] != sample("2")[0]);
}

TEST_CASE("a prompt is taken letter for letter") {
  const std::string prompt = GENERATE("[INST] Hi, you [/INST]", "a=b, {c}", "");
  const auto lines = answers({"generate", kTinyModel, "--prompt", prompt, "--max-tokens", "1"});
  REQUIRE(lines.size() == 1);
  CHECK(lines[0]["prompt"] == prompt);
}

TEST_CASE("a tuned model stops at the token that training ended its answers with") {
  const Job job;
  const std::string model = job.scratch.copy_model("base");
  job.scratch.write("base/generation_config.json", R"({"eos_token_id": 1})");
  job.complete({"model.path=" + model, "training.max_steps=1"});
  CHECK(read_json_object(job.folder / "model/generation_config.json")["eos_token_id"] == Json::array({1, 3}));
}

TEST_CASE("eval does not take a run's training rows for held-out ones") {
  const Job job;
  const Strings split{"data.eval=null", "data.eval_fraction=0.2"};
  job.complete(split + Strings{"training.seed=1", "training.max_steps=1"});
  const Strings eval{"eval", kTinyConfig, "--model", job.folder};
  CHECK_THAT(run_prefopt(eval + split).err,
             ContainsSubstring("error: ") && ContainsSubstring("training.seed (was 1, now 42)"));
  CHECK_THAT(run_prefopt(eval + Strings{"objective.beta=1"}).err,
             ContainsSubstring("warning: ") && ContainsSubstring("objective.beta (was auto"));
  CHECK_THAT(run_prefopt(eval + Strings{"privacy.dp_enabled=true", std::string("data.eval=") + kOwnRows}).err,
             ContainsSubstring("already among the private rows"));
  CHECK(run_prefopt(eval + Strings{"privacy.dp_enabled=true", "data.train=gone.jsonl"}).status == 0);
}

TEST_CASE("prompts read the same from lines, rows and tables") {
  const Scratch scratch;
  const auto prompt_ids = [](const Strings& flags) {
    Json ids;
    for (const Json& line : answers(Strings{"generate", kTinyModel, "--max-tokens", "1"} + flags))
      ids.push_back(line["prompt_ids"]);
    return ids;
  };
  const Json expected = prompt_ids({"--prompt", "Où, then?", "--prompt", "42"});
  for (
      const auto& [name, content] : std::vector<std::pair<std::string, std::string>>{
          {"a.txt", "\xEF\xBB\xBFOù, then?\r\n\r\n42"},
          {"a.csv", "Prompt\n\"Où, then?\"\n42\n"},
          {"a.jsonl",
           R"({"chosen": "\n\nHuman: Où, then?\n\nAssistant: a", "rejected": "\n\nHuman: Où, then?\n\nAssistant: b"})"
           "\n"
           R"({"messages": [{"role": "user", "content": "42"}, {"role": "assistant", "content": "So."}]})"}}) {
    CAPTURE(name);
    CHECK(prompt_ids({"--prompts", scratch.write(name, content)}) == expected);
  }
}

TEST_CASE("eval gives what the formulas give on transformers' log-probs") {
  const Json recorded = read_json_object("tests/fixtures/inference.json");
  const Scratch scratch;
  const Json metrics =
      answers({"eval", kTinyConfig, "data.train=gone.jsonl", "objective.beta=0.2", "training.batch_size=5",
               "--model", kAdapter, "--pairs", scratch.path("pairs")})
          .at(0);
  const auto pairs = json_lines(contents(scratch.path("pairs")));
  REQUIRE(pairs.size() == 32);
  std::map<std::string, double> expected{{"eval_baseline/shorter", 1}, {"eval_data/prompts", 32}};
  for (size_t row = 0; row < pairs.size(); ++row) {
    const auto [chosen, rejected] = recorded["adapter"][row].get<std::pair<double, double>>();
    const auto [old_chosen, old_rejected] = recorded["base"][row].get<std::pair<double, double>>();
    const auto [short_size, long_size] = recorded["lengths"][row].get<std::pair<double, double>>();
    const double margin = 0.2 * (chosen - old_chosen - rejected + old_rejected);
    CHECK(pairs[row]["row"] == row + 1);
    CHECK(pairs[row]["tokens/chosen"] == short_size);
    CHECK(std::abs(pairs[row]["rewards/margins"].get<double>() - margin) < 1e-4);
    expected["eval_loss"] += std::log1p(std::exp(-margin)) / 32;
    expected["eval_rewards/margins"] += margin / 32;
    expected["eval_rewards/accuracies_chosen_shorter"] += margin > 0 ? 1 / 32.0 : 0;
    expected["eval_preference_accuracy"] += chosen / short_size > rejected / long_size ? 1 / 32.0 : 0;
  }
  for (const auto& entry : expected) {
    CAPTURE(entry.first);
    CHECK(std::abs(metrics.at(entry.first).get<double>() - entry.second) < 1e-4);
  }
  CHECK_FALSE(metrics.contains("eval_preference_accuracy_chosen_longer"));
  CHECK(pairs[0]["chosen"] == "Lima.<|im_end|>");
}

TEST_CASE("eval of a run repeats the run's last evaluation") {
  const Strings settings =
      Strings{"training.max_steps=3"} +
      GENERATE(Strings{"data.eval=null", "data.eval_fraction=0.2"}, Strings{"objective.algo=sft"},
               Strings{"objective.algo=orpo", "lora.rank=2"},
               Strings{std::string("model.adapter=") + kAdapter},
               Strings{"model.random_weights=true", std::string("model.reference=") + kTinyModel});
  const Job job;
  job.complete(settings);
  Json again = answers(Strings{"eval", kTinyConfig, "output.dir=" + job.folder.string()} + settings).at(0);
  Json last = job.metrics().back();
  for (const char* key : {"model", "algo"}) again.erase(key);
  for (const char* key : {"step", "epoch"}) last.erase(key);
  CAPTURE(settings);
  check_results_near({again}, {last}, 1e-4);
}

TEST_CASE("pairs are counted by prompt and by which answer is the longer") {
  const Scratch scratch;
  const std::string rows =
      scratch.write("rows.csv", "prompt,chosen,rejected\nq,a a a,a\nq,a a a,b\nq,a,b\nr,a,b b b b\n");
  const Json metrics =
      answers({"eval", kTinyConfig, "data.eval=" + rows, "data.as_chat=true", "--model", kAdapter}).at(0);
  CHECK(metrics["eval_data/prompts"] == 2);
  CHECK(metrics["eval_data/chosen_longer"] == 2);
  CHECK(metrics["eval_data/chosen_shorter"] == 1);
  CHECK(metrics["eval_baseline/longer"] == 2.5 / 4);
}

TEST_CASE("generate and eval refuse bad input, and replace no file of the user's") {
  const Scratch scratch;
  const std::string mine = scratch.write("mine.jsonl", contents(kOwnRows));
  const std::string plain = scratch.copy_model("plain");
  fs::remove(fs::path(plain) / "chat_template.jinja");
  const Strings generate{"generate", kTinyModel};
  const Strings eval{"eval", kTinyConfig, "--model", kTinyModel};
  for (const auto& [arguments, message] : std::vector<std::pair<Strings, std::string>>{
           {generate, "add --prompt"},
           {generate + Strings{"--prompt", "a", "--top-p", "0.5"}, "add --temperature"},
           {generate + Strings{"--prompt", "a", "--temperature", "nan"}, "expected a number"},
           {generate + Strings{"--prompt", "\xff"}, "not valid UTF-8"},
           {generate + Strings{"--prompt", std::string(3000, '~')}, "was made for 2048"},
           {generate + Strings{"--prompt", "a", "--compare", plain}, "add --raw"},
           {generate + Strings{"--prompt", "a", "--base", plain}, "no effect"},
           {generate +
                Strings{"--prompts", scratch.write("a.jsonl", "{\"prompt\": \"a\"}\n{\"text\": \"b\"}")},
            "a.jsonl:2: no column"},
           {generate + Strings{"--prompts", scratch.write("a.txt", "\n")}, "has no prompts"},
           {{"eval", kTinyConfig, "output.dir=" + scratch.path("none")}, "--model"},
           {eval + Strings{"data.eval=null"}, "nothing to evaluate"},
           {eval + Strings{"training.memory_limit=10MB"}, "leaves no room"},
           {eval + Strings{"--pairs", mine}, "not an earlier result"},
           {eval + Strings{"--pairs", scratch.path("none/pairs")}, "cannot write"},
       }) {
    const Outcome outcome = run_prefopt(arguments);
    CAPTURE(message, outcome.err);
    CHECK(outcome.status == 2);
    CHECK(outcome.out.empty());
    CHECK_THAT(outcome.err, ContainsSubstring(message));
  }
  CHECK(contents(mine) == contents(kOwnRows));
}

}  // namespace
}  // namespace prefopt::test
