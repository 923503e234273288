// Training on the model's own samples.

#include <csignal>
#include <fstream>
#include <thread>

#include "support/job.h"
#include "support/judges.h"
#include "support/loopback_server.h"

namespace prefopt::test {
namespace {

Strings online(const Job& job, const std::string& script = kCountsE, int prompts = 12) {
  return {"data.train=" + job.scratch.write("prompts.jsonl", prompt_rows(prompts)),
          "online.judge=" + script_judge(job.scratch, kPassesTrial + script),
          "online.max_tokens=10",
          "online.samples=3",
          "online.rounds=2",
          "data.max_rows=1000",
          "output.check_prompts=0"};
}

std::vector<Json> round_of(const Job& job, int number) {
  return json_lines(contents(job.folder / fmt::format("rounds/{:02}.jsonl", number)));
}

std::vector<Json> sampled_ids(const Job& job, int number) {
  std::vector<Json> ids;
  for (const Json& line : round_of(job, number)) ids.push_back(line["sampled"]["token_ids"]);
  return ids;
}

TEST_CASE("a round is generate's samples, ranked by the judge, and trains as those ids would offline") {
  const Job job, offline;
  const Strings objective =
      GENERATE(Strings{"objective.algo=dpo"}, Strings{"objective.algo=sft", "lora.rank=2"},
               Strings{"objective.algo=kto"}, Strings{"objective.algo=orpo", "training.epochs=2"});
  CAPTURE(objective);
  job.complete(online(job) + objective + Strings{"online.rounds=1"});
  const auto samples =
      json_lines(run_prefopt({"generate", kTinyModel, "--prompts", job.scratch.path("prompts.jsonl"),
                              "--samples", "3", "--temperature", "1", "--max-tokens", "10", "--json"})
                     .out);
  const auto lines = round_of(job, 1);
  REQUIRE(lines.size() == 12);
  std::string rows;
  for (size_t first = 0; const Json& line : lines) {
    const Json& sampled = line["sampled"];
    for (size_t place = 0; place < 3; ++place) {
      const Json& sample = samples.at(first + sampled["numbers"][place].get<size_t>());
      CHECK(sampled["token_ids"][place] == sample["token_ids"]);
      CHECK(line["answers"][place] == sample["text"]);
      CHECK(line["scores"][place] == count_of_e(sample["text"]));
    }
    first += 3;
    CHECK(std::is_sorted(line["scores"].rbegin(), line["scores"].rend()));
    if (line["scores"][0] != line["scores"][2])
      rows += Json{{"prompt_ids", sampled["prompt_ids"]},
                   {"answer_ids", sampled["token_ids"]},
                   {"scores", line["scores"]}}
                  .dump() +
              "\n";
  }
  offline.complete(objective +
                   Strings{"data.train=" + job.scratch.write("ids.jsonl", rows), "data.thumbs=best"});
  CHECK((job.weights() == offline.weights()));
  CHECK(run_prefopt({"inspect", kTinyConfig, "data.train=" + (job.folder / "rounds/01.jsonl").string()})
            .status == 0);
}

TEST_CASE("rounds raise the judge's score, and each starts level with its reference") {
  const Job job;
  job.complete(online(job, kCountsE, 32) + Strings{"online.rounds=4", "online.samples=4",
                                                   "training.learning_rate=0.01", "online.schedule=round"});
  const Json rounds = job.summary()["rounds"];
  REQUIRE(rounds.size() == 4);
  CHECK(rounds[3]["online/score"] > 1.5 * rounds[0]["online/score"].get<double>());
  int first_steps = 0;
  for (const Json& line : job.metrics()) {
    for (const Json& round : rounds) {
      if (!line.contains("loss") || line["step"] != round["step"].get<int>() + 1) continue;
      CHECK(line["rewards/margins"] == 0);
      CHECK(line["learning_rate"] == 0.01);
      ++first_steps;
    }
  }
  CHECK(first_steps == 4);
  CHECK_THAT(contents(job.folder / "report.html"),
             ContainsSubstring("score by round") && ContainsSubstring("<title>round 4: "));
}

TEST_CASE("a failed judge loses no samples, and the resumed run is the unbroken one") {
  const Job unbroken, job;
  const Strings objective =
      GENERATE(Strings{}, Strings{"objective.algo=kto", "lora.rank=2", "distributed.processes=2"},
               Strings{"objective.algo=sft", "data.eval=null"});
  CAPTURE(objective);
  unbroken.complete(online(unbroken) + objective);
  // It fails the first time in each round.
  const Strings settings =
      online(job,
             std::string("echo >> \"$here/calls\"; [ $(($(wc -l < \"$here/calls\") % 2)) = 0 ] || exit 9\n") +
                 kCountsE) +
      objective;
  for (const int number : {1, 2}) {
    const Outcome outcome = job.train(settings);
    CAPTURE(outcome.err);
    REQUIRE(outcome.status == 1);
    CHECK_THAT(outcome.err,
               ContainsSubstring("exited with status 9") && ContainsSubstring("samples are kept"));
    const fs::path kept = job.folder / fmt::format("rounds/0{}.unjudged", number);
    REQUIRE(json_lines(contents(kept)).size() == 12);
    // A kill tore its last line.
    fs::resize_file(kept, fs::file_size(kept) - 20);
  }
  // The judge may be replaced.
  job.complete(settings + Strings{"online.judge=" + script_judge(job.scratch, kCountsE, "other.sh")});
  CHECK((job.weights() == unbroken.weights()));
  CHECK(job.results() == unbroken.results());
  CHECK(snapshot(job.folder / "rounds").size() == 2);
}

TEST_CASE("kept samples are judged as they are, and not sampled again") {
  const Job job;
  const Strings settings = online(job, "exit 1");
  REQUIRE(job.train(settings).status == 1);
  auto lines = json_lines(contents(job.folder / "rounds/01.unjudged"));
  lines[0]["answers"][2] = "eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee";
  write_file(job.folder / "rounds/01.unjudged", lines[0].dump() + "\n");
  job.complete(online(job));
  CHECK(round_of(job, 1)[0]["scores"][0] == 40);
}

TEST_CASE("a run that is stopped while it samples, judges or trains resumes to the unbroken one") {
  const Job unbroken, job;
  const Strings more{"training.max_steps=40", "data.eval=null"};
  unbroken.complete(online(unbroken, kCountsE, 200) + more);
  const Strings settings =
      online(
          job,
          std::string("[ -e \"$here/once\" ] || { touch \"$here/once\"; echo stalling >&2; sleep 600; }\n") +
              kCountsE,
          200) +
      more;
  for (const char* moment : {"checkpoint: ", "stalling", "\nstep ", "step-000040"}) {
    Process run(job.command(settings));
    run.await(moment);
    ::kill(run.pid(), SIGTERM);
    const Outcome outcome = run.finish();
    CAPTURE(moment, outcome.err);
    REQUIRE(outcome.status == 75);
  }
  job.complete(settings);
  CHECK((job.weights() == unbroken.weights()));
  CHECK(job.results() == unbroken.results());
}

TEST_CASE("a judge ends with a run that is killed, and when any rank is asked to stop") {
  const Job job;
  const bool kills = GENERATE(true, false);
  const char* wrapper = GENERATE("", "exec timeout 600 ");  // `timeout` makes itself a group's leader.
  const std::string script =
      fmt::format("{}sh -c 'sleep 600 & echo $! > \"$0\"; echo judging now >&2; wait' '{}'", wrapper,
                  job.scratch.path("pid"));
  Process run(job.command(online(job, script) +
                          Strings{kills ? "distributed.processes=1" : "distributed.processes=2"}));
  run.await("judging now");
  kills ? ::kill(run.pid(), SIGKILL) : ::kill(run.children().at(1), SIGTERM);
  CHECK((run.finish().status == 75) == !kills);

  const fs::path status = fmt::format("/proc/{}/stat", std::stoi(contents(job.scratch.path("pid"))));
  const auto is_asleep = [&] {
    std::string line;
    std::getline(std::ifstream(status), line);
    return line.find("(sleep) S") != std::string::npos;
  };
  for (int tries = 0; tries < 1000 && is_asleep(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK_FALSE(is_asleep());
}

TEST_CASE("stored rounds and a stored best model resume to where their run ended") {
  // Its judge failed in the second round of two. It is never recorded again.
  const fs::path fixture = "tests/fixtures/format-2/interrupted-rounds-run";
  const Job job;
  fs::copy(fixture, job.folder, fs::copy_options::recursive);
  const Outcome outcome =
      run_prefopt({"train", job.folder / "config.yaml", "output.dir=" + job.folder.string(),
                   "online.judge=" + script_judge(job.scratch, kCountsE)});
  REQUIRE_THAT(outcome.err, ContainsSubstring("resuming from") && !ContainsSubstring("warning"));
  CHECK(update_error(job.weights(), weights_in(fixture / "ended-at"),
                     weights_in(fixture / "checkpoints/step-000002")) < 1e-2);
  CHECK(contents(job.folder / "rounds/01.jsonl") == contents(fixture / "rounds/01.jsonl"));
  CHECK(job.summary()["rounds"].size() == 2);
  CHECK(job.summary()["best"]["step"] == 1);
  for (const auto& [name, content] : snapshot(fixture / "best")) {
    if (name != "best.json") CHECK((contents(job.folder / "best" / name) == content));
  }
  CHECK(read_json_object(job.folder / "best/best.json")["value"] ==
        read_json_object(fixture / "best/best.json")["value"]);
}

TEST_CASE("ranks split the sampling, and draw what one rank draws") {
  const Job one, two;
  const Strings sgd{"training.optimizer=sgd", "training.learning_rate=0.05"};
  one.complete(online(one) + sgd);
  two.complete(
      online(two) + sgd +
      Strings{"distributed.processes=2", GENERATE("distributed.shard=none", "distributed.shard=full")});
  CHECK(sampled_ids(two, 1) == sampled_ids(one, 1));
  CHECK(sampled_ids(one, 2) != sampled_ids(one, 1));
  CHECK(update_error(two.weights(), one.weights(), weights_in(kTinyModel)) < 1e-3);
}

TEST_CASE("a reward model judges a round as score does") {
  const Job reward, job;
  reward.complete({"objective.algo=reward", "training.max_steps=2", GENERATE("lora.rank=0", "lora.rank=2")});
  job.complete(online(job) + Strings{"online.judge=" + reward.folder.string(), "online.rounds=1"});
  const auto scored =
      json_lines(run_prefopt({"score", reward.folder, job.folder / "rounds/01.jsonl", "--json"}).out);
  REQUIRE(scored.size() == 12);
  for (size_t row = 0; const Json& line : round_of(job, 1)) {
    for (size_t place = 0; place < 3; ++place)
      CHECK(std::abs(line["scores"][place].get<double>() - scored[row]["rewards"][place].get<double>()) <
            1e-5);
    ++row;
  }
}

TEST_CASE("an endpoint's score of a round is the win rate over the first, and its key is stored nowhere") {
  const LoopbackServer server([](const LoopbackServer::Request& request) {
    const Json question = parse_json(parse_json(request.body)["messages"][1]["content"].get<std::string>());
    const int lead = count_of_e(question["A"]) - count_of_e(question["B"]);
    const Json message{{"role", "assistant"}, {"content", lead > 0 ? "A" : lead < 0 ? "B" : "tie"}};
    return LoopbackServer::Reply{200, {}, Json{{"choices", {{{"message", message}}}}}.dump()};
  });
  const Job job;
  const Outcome outcome =
      job.train(online(job) + Strings{fmt::format("online.judge={{url: '{}', model: m}}", server.endpoint())},
                {"PREFOPT_JUDGE_KEY=sk-secret"});
  REQUIRE(outcome.status == 0);
  const auto first_sample = [](const Json& line) {
    const auto numbers = line["sampled"]["numbers"].get<std::vector<int>>();
    return count_of_e(line["answers"][std::ranges::find(numbers, 0) - numbers.begin()]);
  };
  double wins = 0;
  for (size_t row = 0; row < 12; ++row)
    wins += 0.5 + 0.5 * std::clamp(first_sample(round_of(job, 2)[row]) - first_sample(round_of(job, 1)[row]),
                                   -1, 1);
  CHECK(job.summary()["rounds"][1]["online/score"] == wins / 12);
  for (const auto& file : snapshot(job.folder)) CHECK(file.second.find("sk-secret") == std::string::npos);
}

TEST_CASE("a round of ties is passed over, and a run of nothing else fails") {
  const Job job, tied;
  const std::string ties = "awk '{ print 1 }'";
  const std::string log = job.complete(online(
      job, fmt::format("[ -e \"$here/once\" ] || {{ touch \"$here/once\"; exec {}; }}\n{}", ties, kCountsE)));
  CHECK_THAT(log, ContainsSubstring("round 1 trains nothing"));
  CHECK(job.summary()["rounds"][1]["step"] == 0);
  const Outcome outcome = tied.train(online(tied, ties));
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, ContainsSubstring("nothing to learn"));
}

TEST_CASE("rounds refuse what they cannot do, before any sampling") {
  const Job job;
  for (const auto& [setting, words] : std::vector<std::pair<std::string, std::string>>{
           {"privacy.dp_enabled=true", "ε does not cover"},
           {"objective.algo=reward", "writes no answers"},
           {std::string("model.reference=") + kTinyModel, "the model that sampled it"},
           {"training.compile_model=true", "not known ahead"},
           {"online.judge={command: [no-such-judge]}", "is not found"},
           {std::string("online.judge=") + kTinyModel, "gives no rewards"},
           {"data.eval=" + job.scratch.path("prompts.jsonl"), "needs judged answers"},
           {"data.train=" + job.scratch.write("bad.jsonl", "{\"prompt\": \"a\"}\n{\"text\": \"b\"}\n"),
            "bad.jsonl:2: no column"},
           {"online.judge=null", "without a judge"}}) {
    const Outcome outcome = job.train(online(job) + Strings{setting});
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, ContainsSubstring(words));
    CHECK_FALSE(fs::exists(job.folder));
  }
}

TEST_CASE("inspect and plan take prompts alone, which are cut to leave room for an answer") {
  const Job job;
  const Strings settings =
      online(job) +
      Strings{"data.train=" +
                  job.scratch.write("long.csv", "Question\n" + std::string(400, '~') + " end\nShort\n"),
              "data.columns={prompt: question}", "data.eval=null", "data.max_length=64",
              "data.max_prompt_length=54"};
  const auto lines = json_lines(run_prefopt(Strings{"inspect", kTinyConfig, "--json"} + settings).out);
  REQUIRE(lines.size() == 2);
  CHECK(lines[0]["prompt_ids"].size() <= 54);
  CHECK(run_prefopt(Strings{"plan", kTinyConfig} + settings).status == 0);
}

TEST_CASE("a row whose prompt is empty or null is refused at its line") {
  const Job job;
  const Strings settings = online(job);
  for (const auto& [value, message] :
       {std::pair{"\"\"", ":2: the prompt is empty"}, {"null", ":2: no column \"prompt\" with a text"}}) {
    const std::string rows =
        job.scratch.write("blank.jsonl", fmt::format("{{\"prompt\": \"Hi\"}}\n{{\"prompt\": {}}}\n", value));
    job.check_refused(settings + Strings{"data.train=" + rows}, message);
  }
}

}  // namespace
}  // namespace prefopt::test
