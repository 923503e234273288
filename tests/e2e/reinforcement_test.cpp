// GRPO and RLOO, as users run them. tests/parity/test_reinforcement.py compares their updates with TRL's.

#include <csignal>
#include <numeric>

#include "base/text/unicode.h"
#include "data/text/tokenizer.h"
#include "support/job.h"
#include "support/judges.h"
#include "support/mcp_server.h"

namespace prefopt::test {
namespace {

/// The tiny model with many stop tokens, so that its answers have different lengths.
std::string stopping_model(const Job& job) {
  std::vector<int> stops(40);
  std::iota(stops.begin(), stops.end(), 460);
  std::string folder = job.scratch.path("model");
  if (!fs::exists(folder)) job.scratch.copy_model("model");
  job.scratch.write("model/generation_config.json", Json{{"eos_token_id", stops}}.dump());
  return folder;
}

constexpr const char* kCheckers =
    "online.judge=[{check: regex, pattern: e.*e.*e, name: e}, {check: regex, pattern: '[0-9]', weight: "
    "0.25}]";

Strings grpo(const Job& job) {
  return {"model.path=" + stopping_model(job),
          "data.train=" + job.scratch.write("prompts.jsonl", prompt_rows(20)),
          "data.eval=null",
          "objective.algo=grpo",
          kCheckers,
          "online.samples=4",
          "online.max_tokens=10",
          "training.effective_batch_size=4",
          "training.max_steps=6"};
}

std::vector<Json> rollouts_of(const Job& job) { return json_lines(contents(job.folder / "rollouts.jsonl")); }

/// A judge that stays alive, and scores an answer by the length of its line. `before` runs ahead of each
/// score.
std::string living_judge(const Job& job, const std::string& before = ":") {
  return "online.judge=" + script_judge(job.scratch, "n=0; while read -r line; do n=$((n + 1)); " + before +
                                                         "; echo $((${#line} % 5)); done");
}

TEST_CASE(
    "a GRPO step's advantages, loss and metrics follow from its rollouts, and tied groups are not run") {
  const Job job;
  job.complete(grpo(job) + Strings{"training.share_prefix=false"});
  const std::vector<Json> episodes = rollouts_of(job);
  REQUIRE(episodes.size() == 96);
  double all_ties = 0;
  for (auto first = episodes.begin(); const Json& line : job.metrics()) {
    double reward = 0, tokens = 0, weighted = 0, ties = 0, computed = 0, cut = 0;
    for (int prompt = 0; prompt < 4; ++prompt, first += 4) {
      const std::span group(first, 4);
      double mean = 0, squares = 0;
      for (const Json& episode : group) mean += episode["reward"].get<double>() / 4;
      for (const Json& episode : group) squares += std::pow(episode["reward"].get<double>() - mean, 2);
      for (const Json& episode : group) {
        const double advantage = (episode["reward"].get<double>() - mean) / (std::sqrt(squares / 3) + 1e-4);
        const auto length = static_cast<double>(episode["answer_ids"].size());
        CHECK(episode["step"] == line["step"]);
        CHECK(std::abs(episode["advantage"].get<double>() - advantage) < 1e-12);
        tokens += length;
        weighted += advantage * length;
        computed += advantage == 0 ? 0 : static_cast<double>(episode["prompt_ids"].size()) + length - 1;
        cut += episode["finish_reason"] == "length" ? 1 : 0;
      }
      reward += mean;
      ties += squares == 0 ? 1 : 0;
    }
    const Json expected{{"loss", -weighted / tokens},
                        {"reward", reward / 4},
                        {"tied_share", ties / 4},
                        {"cut_share", cut / 16},
                        {"length", tokens / 16},
                        {"tokens_computed", computed},
                        {"reward/regex", 4 * (reward / 4 - line["reward/e"].get<double>())},
                        {"pass_rate", line["reward/e"]}};
    for (const auto& [key, value] : expected.items()) {
      CAPTURE(key);
      CHECK(std::abs(line[key].get<double>() - value.get<double>()) < 1e-6);
    }
    all_ties += ties;
  }
  CHECK(all_ties > 0);
}

TEST_CASE("GRPO and RLOO raise the held-out reward, keep the best model, and report its episodes") {
  const Job job;
  const Strings settings =
      grpo(job) +
      GENERATE(Strings{"training.learning_rate=0.01"},
               Strings{"objective.algo=rloo", "lora.rank=8", "model.quantization=nf4",
                       "lora.modules_to_save=[embed_tokens, lm_head]", "training.learning_rate=0.02"}) +
      Strings{"data.eval_fraction=0.4", "training.max_steps=100", "output.eval_steps=50",
              "output.keep_best=eval_pass_rate", "online.samples=8"};
  job.complete(settings);
  const Json summary = job.summary(), &last = summary["final_metrics"];
  CHECK(last["eval_pass_rate_low"] > summary["initial_metrics"]["eval_pass_rate"]);
  CHECK(last["eval_pass@8"] >= last["eval_pass_rate"]);
  CHECK(summary["best"]["step"] > 0);
  CHECK_THAT(contents(job.folder / "report.html"), ContainsSubstring("got better: its held-out reward") &&
                                                       ContainsSubstring("The worst") &&
                                                       ContainsSubstring("Entropy"));
  const Outcome again = run_prefopt({"eval", job.folder, "--json"});
  CHECK(parse_json(again.out)["eval_reward"] == summary["best"]["metrics"]["eval_reward"]);
}

TEST_CASE("how a GRPO step is cut, and over how many ranks, changes only its speed") {
  const Job whole, job;
  const Strings objective =
      Strings{"training.optimizer=sgd", "training.learning_rate=0.05", "training.max_steps=4"} +
      GENERATE(Strings{}, Strings{"objective.beta=0.2", "online.reuse=2", "objective.importance=sequence",
                                  "objective.epsilon=0.01"});
  whole.complete(grpo(whole) + objective);
  const std::vector<float> start = weights_in(kTinyModel);
  for (const Strings& cut :
       {Strings{"training.micro_batch_tokens=1"},
        Strings{"training.batch_size=1", "training.padding=longest"}, Strings{"training.fused_kernels=false"},
        Strings{"distributed.processes=3", "training.pad_across_ranks=true"},
        Strings{"distributed.processes=2", "distributed.shard=full"}}) {
    CAPTURE(objective, cut);
    job.complete(grpo(whole) + objective + cut + Strings{"output.overwrite=true"});
    CHECK(rollouts_of(job) == rollouts_of(whole));
    CHECK(update_error(job.weights(), whole.weights(), start) < 1e-3);
  }
}

TEST_CASE("a GRPO run that is killed, stopped or let down by its judge resumes to the same bits") {
  const Job unbroken, job;
  const auto [objective, mishap, status] = GENERATE(table<Strings, std::string, int>({
      {{"online.reuse=3", "objective.beta=0.1", "output.save_steps=2", "training.max_steps=9"},
       "kill -9 $PPID",
       -SIGKILL},
      {{"objective.algo=rloo", "lora.rank=2", "lora.dropout=0.1"}, "kill $PPID; sleep 600", 75},
      {{"distributed.processes=2", "online.samples=8"}, "exit 9", 1},
  }));
  CAPTURE(objective);
  const Strings settings = grpo(unbroken) + objective + Strings{"data.eval_fraction=0.1"};
  unbroken.complete(settings + Strings{living_judge(unbroken)});
  const Outcome outcome =
      job.train(settings + Strings{living_judge(job, "if [ $n = 50 ]; then " + mishap + "; fi")});
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == status);
  CHECK_THAT(job.complete(settings + Strings{living_judge(job)}), ContainsSubstring("resuming from"));
  CHECK((job.weights() == unbroken.weights()));
  CHECK(job.results() == unbroken.results());
  CHECK(rollouts_of(job) == rollouts_of(unbroken));
}

TEST_CASE("a stored run that stopped within a reused batch resumes to where it ended") {
  // It is never recorded again.
  const fs::path fixture = "tests/fixtures/format-2/interrupted-grpo-run";
  const Job job;
  fs::copy(fixture, job.folder, fs::copy_options::recursive);
  const Outcome outcome = run_prefopt({"train", job.folder});
  REQUIRE_THAT(outcome.err, ContainsSubstring("resuming from") && !ContainsSubstring("warning"));
  CHECK(update_error(job.weights(), weights_in(fixture / "ended-at"),
                     weights_in(fixture / "checkpoints/step-000002")) < 1e-2);
  CHECK(contents(job.folder / "rollouts.jsonl") == contents(fixture / "rollouts.jsonl"));
}

TEST_CASE("a run that cannot learn stops early, says why, and can be made to go on") {
  const Job job;
  const auto [cause, words] = GENERATE(table<std::string, std::string>({
      {"online.judge={check: json}", "the same reward"},
      {std::string("model.path=") + kTinyModel, "every answer so far is cut off"},
  }));
  const Strings settings = grpo(job) + Strings{"online.patience=8", "online.max_tokens=3",
                                               "online.judge={check: regex, pattern: e}", cause};
  const Outcome outcome = job.train(settings);
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, ContainsSubstring("stopped after 8 prompts") && ContainsSubstring(words));
  CHECK(rollouts_of(job).size() == 32);
  job.check_refused(settings + Strings{"online.judge={check: think_format}"}, "other settings: online.judge");
  job.complete(settings + Strings{"online.patience=null"});
  CHECK(rollouts_of(job).size() == 96);
}

TEST_CASE("a command judge is started once, and gets each row's columns with their types") {
  const Job job;
  const std::string rows = job.scratch.write(
      "typed.jsonl", R"({"prompt": "Why?", "n": 7, "s": "7", "extra_info": {"tests": [1]}})");
  job.complete(grpo(job) + Strings{"data.train=" + rows,
                                   living_judge(job, R"(printf '%s %s\n' $$ "$line" >> "$here/seen")")});
  const std::string seen = contents(job.scratch.path("seen")), pid = seen.substr(0, seen.find(' ') + 1);
  const std::vector<Json> lines = json_lines(replace_all("\n" + seen, "\n" + pid, "\n").substr(1));
  REQUIRE(lines.size() == 1 + 6 * 4);
  CHECK(lines.back()["columns"] == parse_json(contents(rows)));
}

TEST_CASE("a row without a usable right answer is a bad row, and a changed right answer is noticed") {
  const Job job;
  const auto rows = [&](int last) {
    return "data.train=" +
           job.scratch.write(
               "math.jsonl",
               fmt::format(
                   R"({{"problem": "Root?", "answer": "\\sqrt{{2}}"}}{}{{"problem": "Sum?", "answer": {}}})",
                   "\n", last));
  };
  Strings settings = grpo(job) + Strings{rows(1), "online.judge={check: number}", "online.patience=null",
                                         "training.max_steps=1"};
  job.check_refused(settings, "math.jsonl:1: the right answer");
  settings.emplace_back("data.on_bad_row=skip");
  job.complete(settings);
  CHECK(rollouts_of(job).at(0)["row"] == 2);
  job.check_refused(settings + Strings{rows(2)}, "the columns that the judge reads");
}

TEST_CASE("reinforcement learning refuses what it cannot do, before any sampling") {
  const Job job;
  for (const auto& [setting, words] : std::initializer_list<std::pair<std::string, std::string>>{
           {"privacy.dp_enabled=true", "ε does not cover"},
           {"online.judge=null", "needs rewards"},
           {"online.judge={check: number}", "prompts.jsonl:1: the row has no right answer"},
           {"online.judge={command: [sh, -c, exit 3]}", "exited with status 3"},
           {"online.rounds=2", "online.rounds has no effect"},
           {"online.max_turns=2", "without tools"},
           {"online.tools={command: [true]}", "does not print tools"},
           {"model.reference=other", "set objective.beta above 0"},
           {"objective.sft_weight=1", "has no effect"},
           {"training.compile_model=true", "not known ahead"}})
    job.check_refused(grpo(job) + Strings{setting}, words);
  job.check_refused({"objective.algo=grpo"}, "needs rewards");
  job.check_refused({"objective.epsilon=0.1"}, "set objective.algo to grpo");
  job.check_refused(grpo(job) + Strings{"objective.algo=rloo", "objective.loss_type=grpo"}, "has no effect");
  job.check_refused(grpo(job) + Strings{"data.eval_fraction=0.2", "output.keep_best=eval_loss"},
                    "choose one of eval_reward, eval_pass_rate");
}

TEST_CASE("eval gives the pass rate and pass@k of generate's samples") {
  const Job job;
  const Strings flags{kTinyModel,  "--prompts", job.scratch.write("prompts.jsonl", prompt_rows(12)),
                      "--samples", "4",         "--max-tokens",
                      "6",         "--json"};
  const std::vector<Json> samples =
      json_lines(run_prefopt(Strings{"generate"} + flags + Strings{"--temperature", "1"}).out);
  REQUIRE(samples.size() == 48);
  double passed = 0, of_two = 0, of_four = 0;
  for (size_t first = 0; first < 48; first += 4) {
    const auto failed = static_cast<double>(std::ranges::count_if(
        std::span(samples).subspan(first, 4),
        [](const Json& sample) { return sample["text"].get<std::string>().find('m') == std::string::npos; }));
    passed += (4 - failed) / 48;
    of_two += (1 - failed * (failed - 1) / 12) / 12;
    of_four += failed < 4 ? 1.0 / 12 : 0;
  }
  const Json figures =
      parse_json(run_prefopt(Strings{"eval"} + flags + Strings{"--judge", "{check: regex, pattern: m}"}).out);
  for (const auto& [name, expected] : {std::pair<std::string, double>{"reward", passed},
                                       {"pass_rate", passed},
                                       {"pass@2", of_two},
                                       {"pass@4", of_four}}) {
    CHECK(std::abs(figures[name].get<double>() - expected) < 1e-12);
    CHECK(figures[name + "_low"] < expected);
    CHECK(figures[name + "_high"] > expected);
  }
  CHECK(run_prefopt(Strings{"eval"} + flags).status == 2);
}

/// Trains the tiny model to call the tool `count` once or twice, and then to answer. Returns GRPO's settings
/// for it.
Strings with_tools(const Job& tuned, const Job& job) {
  const Json call{{"role", "assistant"},
                  {"content", ""},
                  {"tool_calls", {{{"function", {{"name", "count"}, {"arguments", Json::object()}}}}}}};
  const Json result{{"role", "tool"}, {"content", "1"}};
  std::string rows;
  for (int index = 0; index < 8; ++index) {
    Json messages =
        Json::array({{{"role", "user"}, {"content", fmt::format("What is {}?", index)}}, call, result});
    if (index % 2 == 1) messages.insert(messages.end(), {call, result});
    messages.push_back({{"role", "assistant"}, {"content", index % 4 < 2 ? "yes" : "no"}});
    rows +=
        Json{{"messages", messages},
             {"tools", parse_json(R"([{"type": "function", "function": {"name": "count", "description": ""}},
                                                                  {"type": "function", "function": {"name": "act", "description": ""}}])")}}
            .dump() +
        "\n";
  }
  tuned.complete({"data.train=" + tuned.scratch.write("rows.jsonl", rows), "data.eval=null",
                  "model.chat_template=" + tuned.scratch.write("template", kHermesTemplate),
                  "training.max_steps=150", "training.learning_rate=0.01"});
  return grpo(job) +
         Strings{
             "model.path=" + (tuned.folder / "model").string(),
             "online.max_tokens=150",
             "online.max_turns=2",
             "training.max_steps=3",
             "training.learning_rate=1e-4",
             "online.tools=" +
                 Json{{"command", {"sh", job.scratch.write("server.sh", kMcpServer)}}, {"per_episode", true}}
                     .dump(),
             "online.judge=" +
                 script_judge(
                     job.scratch,
                     R"(while read -r line; do printf '%s\n' "$line" >> "$here/seen"; case $line in *'yes"}') echo 1 ;; *) echo 0 ;; esac; done)")};
}

TEST_CASE(
    "an episode calls tools over several turns, only its own tokens are scored, and a dead server loses "
    "nothing") {
  const Job tuned, unbroken, job;
  const Strings settings = with_tools(tuned, unbroken);
  unbroken.complete(settings);
  const Tokenizer tokenizer(ModelSource(tuned.folder / "model", "main", {}));
  std::map<std::string, int> endings;
  for (const Json& episode : rollouts_of(unbroken)) {
    Tokens given;
    for (size_t index = 0; const Json& id : episode["answer_ids"]) {
      if (episode["scored"][index++] == 0) given.push_back(id);
    }
    const std::string text = tokenizer.decode(given);
    if (text == "\n<|im_start|>tool\n1<|im_end|>\n<|im_start|>assistant\n")
      ++endings[episode["finish_reason"]];
    CHECK((text.empty() ||
           (text.starts_with("\n<|im_start|>tool\n") && text.ends_with("<|im_start|>assistant\n"))));
  }
  CHECK(endings["stop"] > 5);
  CHECK(endings["max_turns"] > 5);
  CHECK_THAT(
      contents(unbroken.scratch.path("seen")),
      ContainsSubstring(
          R"({"role":"tool","tool_call_id":"call00000","name":"count","content":"1"},{"role":"assistant","content":"yes"}])"));

  const Strings evaluation{"eval",    unbroken.folder, "--prompt", "What is 77?",
                           "--judge", "{check: json}", "--json"};
  CHECK_THAT(run_prefopt(evaluation).err, ContainsSubstring("was trained with tools"));
  const Strings tools{"--tools", Json{{"command", {"sh", unbroken.scratch.path("server.sh")}}}.dump()};
  CHECK(parse_json(run_prefopt(evaluation + tools).out)["tool_calls"] >= 1);

  // Under ZeRO-3 each pass is a collective, and a tool may take longer than the ranks wait for one.
  const std::string slow = unbroken.scratch.write("slow", "");
  job.complete(settings + Strings{"distributed.processes=2", "distributed.shard=full",
                                  "distributed.timeout_seconds=5", "online.patience=null",
                                  "training.max_steps=1", "output.dir=" + job.scratch.path("sharded")});
  CHECK_FALSE(fs::exists(slow));

  const std::string dies = unbroken.scratch.write("dies", "");
  const Outcome outcome = job.train(settings);
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err,
             ContainsSubstring("exited with status 7 during tools/call") && ContainsSubstring("resumes"));
  fs::remove(dies);
  job.complete(settings);
  CHECK((job.weights() == unbroken.weights()));
}

}  // namespace
}  // namespace prefopt::test
