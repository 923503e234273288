#include "judge/judge.h"

#include "config/options/config_file.h"
#include "data/dataset/prompts.h"
#include "support/loopback_server.h"
#include "support/process.h"

namespace prefopt::test {
namespace {

using Scores = std::vector<double>;
using Reply = LoopbackServer::Reply;

struct Contests {
  [[nodiscard]] std::string failure_of(Judge& judge) {
    try {
      judge.score(all);
    } catch (const RunError& error) {
      return error.what();
    }
    return "";
  }

  PromptRow question = PromptRow::parse(parse_json(R"({"prompt": "Why?\n$(x) ", "id": {"a": 1}})"),
                                        {.columns = {}, .as_chat = true}, false);
  PromptRow chat{make_prompt("Hi", PromptForm::chat, "Be brief.")};
  std::vector<AnswerGroup> all{{&question, {"bb", "a", "cccc"}}, {&chat, {"same", "same"}}};
};

std::unique_ptr<Judge> shell_judge(const std::string& script, double timeout = 60) {
  return command_judge({.command = {{"sh", "-c", script}}, .timeout_seconds = timeout});
}

TEST_CASE("a command gets a line for each answer, and its numbers are the scores") {
  const Scratch scratch;
  Contests groups;
  command_judge({.command = {{"sh", "-c", R"(cat > "$0"; printf '1\r\n -2.5 \n\n3e2\n0\n7')",
                              scratch.path("in; $HOME")}}})
      ->score(groups.all);
  CHECK(groups.all[0].scores == Scores{1, -2.5, 300});
  CHECK(groups.all[1].scores == Scores{0, 7});
  const auto lines = json_lines(contents(scratch.path("in; $HOME")));
  REQUIRE(lines.size() == 5);
  CHECK(lines[1] == parse_json(
                        R"({"prompt": "Why?\n$(x) ", "columns": {"prompt": "Why?\n$(x) ", "id": {"a": 1}},
              "messages": [{"role": "user", "content": "Why?\n$(x) "}, {"role": "assistant", "content": "a"}],
              "reasoning": "", "finish_reason": "stop", "answer": "a"})"));
  CHECK(lines[4]["prompt"] == groups.chat.row.prompt);
  CHECK_FALSE(lines[4].contains("columns"));
}

TEST_CASE("a command that fails, stalls or prints nonsense is named, and scores nothing") {
  const auto [script, words] = GENERATE(table<std::string, std::string>({
      {"seq 5; exit 3", "exited with status 3"},
      {"kill -SEGV $$", "died of signal 11"},
      {"seq 4", "printed 4 numbers for 5 answers"},
      {"yes 1", "more numbers than the 5 answers"},
      {"echo 1; echo good", "printed \"good\" for answer 2"},
      {"echo nan", "one finite number"},
      {"echo 1e999", "one finite number"},
      {"cat /dev/zero", "for answer 1"},
      {"yes ''", "for answer 1"},
      {"echo 1; sleep 600", "did nothing for 1 s, after 1 of 5"},
      {"exec >&-; sleep 600", "did nothing for 1 s"},
  }));
  Contests groups;
  CHECK_THAT(groups.failure_of(*shell_judge(script, words.starts_with("did") ? 1 : 60)),
             ContainsSubstring(words));
  CHECK(groups.all[0].scores.empty());
}

TEST_CASE(
    "a streaming command stays alive if it answers line by line, and is otherwise started for each batch") {
  const auto [script, starts, overlaps] = GENERATE(table<std::string, size_t, bool>({
      {"while read -r line; do echo 2; done", 1, true},
      {"read -r line; sleep 1.5; echo 2; while read -r line; do echo 2; done", 2, true},
      {R"(lines=$(wc -l); yes 2 | head -n "$lines")", 4, false},
  }));
  const Scratch scratch;
  const auto judge = command_judge(
      {.command = {{"sh", "-c", "echo >> \"$0\"; " + script, scratch.path("starts")}}}, JudgeUse::streaming);
  std::array<Contests, 2> batches;
  judge->prepare(batches[0].question);
  for (Contests& groups : batches) {
    judge->score(groups.all);
    CHECK(groups.all[0].scores == Scores{2, 2, 2});
  }
  CHECK(judge->overlaps_sampling() == overlaps);
  CHECK(contents(scratch.path("starts")).size() == starts);
}

TEST_CASE("a streaming command that ends, or prints a line too many, fails") {
  const auto [script, words] = GENERATE(table<std::string, std::string>({
      {"read -r line; echo 1; read -r line; exit 4", "exited with status 4"},
      {"read -r line; echo 1; sleep 0.2; echo 1; echo > \"$0\"; while read -r line; do echo 1; done",
       "more than one line"},
  }));
  const Scratch scratch;
  const auto judge =
      command_judge({.command = {{"sh", "-c", script, scratch.path("printed")}}}, JudgeUse::streaming);
  Contests groups;
  judge->prepare(groups.question);
  if (words.starts_with("more")) wait_until([&] { return fs::exists(scratch.path("printed")); });
  CHECK_THAT(groups.failure_of(*judge), ContainsSubstring(words));
}

TEST_CASE("what a command has started ends with it") {
  const Scratch scratch;
  Contests groups;
  shell_judge(fmt::format("sleep 600 & echo $! > '{}'; seq 5", scratch.path("pid")))->score(groups.all);
  CHECK(groups.all[1].scores == Scores{4, 5});
  wait_until([&] { return !is_running(std::stoi(contents(scratch.path("pid")))); });
}

/// A reply with the fields that OpenAI's API and llama.cpp's server both send.
Reply completion(const std::string& content) {
  const Json choice{
      {"index", 0}, {"finish_reason", "stop"}, {"message", {{"role", "assistant"}, {"content", content}}}};
  return {200,
          {{"Content-Type", "application/json"}},
          Json{{"object", "chat.completion"}, {"choices", {choice}}}.dump()};
}

Reply prefer_longer(const LoopbackServer::Request& request) {
  const Json question = parse_json(parse_json(request.body)["messages"][1]["content"].get<std::string>());
  return completion(question["A"].dump().size() > question["B"].dump().size() ? R"({"better": "A"})"
                                                                              : R"({"better": "B"})");
}

std::unique_ptr<Judge> judge_at(const LoopbackServer& server, const std::string& path = "/v1",
                                double timeout = 60) {
  return endpoint_judge({.model = "m",
                         .url = server.endpoint() + path,
                         .criteria = "Rhyme.",
                         .parallel = 1,
                         .timeout_seconds = timeout});
}

TEST_CASE("a few prompts without a verdict are counted and named, and many fail the judging") {
  const Reply declined = GENERATE(
      Reply{200, {}, R"({"choices": [{"message": {"content": null, "refusal": "No."}}]})"},
      completion("Well, the first"), Reply{400, {}, R"({"error": {"code": "content_filter"}})"},
      Reply{200, {}, R"({"choices": [{"message": {"content": "A"}}], "usage": {"prompt_tokens": 2048}})"});
  LoopbackServer server([&](const LoopbackServer::Request& request) {
    return request.body.find("banned") != std::string::npos ? declined : prefer_longer(request);
  });
  Contests groups;
  groups.all.assign(5, {&groups.question, {"a", "bb"}});
  groups.all[1].answers[0] = "banned" + std::string(9000, '.');
  CHECK(groups.failure_of(*judge_at(server)).empty());
  CHECK((groups.all[1].scores.empty() && !groups.all[1].refusal.empty()));
  CHECK(groups.all[4].scores == Scores{0, 1});
  groups.all[2].answers = groups.all[1].answers;
  CHECK_FALSE(groups.failure_of(*judge_at(server)).empty());
}

TEST_CASE(
    "an endpoint's content may be parts, its 200 may be an error, and it may refuse one optional field") {
  int asked = 0;
  LoopbackServer server([&](const LoopbackServer::Request& request) {
    if (request.body.find("temperature") != std::string::npos) return Reply{400, {}, "{}"};
    if (++asked == 1) return Reply{200, {{"retry-after-ms", "1"}}, R"({"error": {"message": "upstream"}})"};
    return Reply{200, {}, R"({"choices": [{"message": {"content": [{"type": "text", "text": "tie"}]}}]})"};
  });
  Contests groups;
  judge_at(server)->score(groups.all);
  CHECK(groups.all[0].scores == Scores{0.5, 0.5, 0.5});
  CHECK_THAT(server.take_requests().back().body, ContainsSubstring("json_schema"));
}

TEST_CASE("an endpoint is asked about each pair in both orders") {
  LoopbackServer server(prefer_longer);
  Contests groups;
  judge_at(server, GENERATE("", "/", "/v1/", "/v1/chat/completions"))->score(groups.all);
  CHECK(groups.all[0].scores == Scores{0.5, 0, 1});
  CHECK(groups.all[1].scores == Scores{0.5, 0.5});
  const auto requests = server.take_requests();
  REQUIRE(requests.size() == 6);
  CHECK(requests[0].method + requests[0].path == "POST/v1/chat/completions");
  CHECK_THAT(requests[0].body, ContainsSubstring(R"("model":"m")") && ContainsSubstring("Rhyme."));
}

TEST_CASE("an endpoint that always picks one place gives ties") {
  const std::string content = GENERATE("A", " b.\n", "Tie", "<think>{\"better\": \"x\"}</think>A",
                                       "```json\n{\"better\": \"B\"}\n```");
  const LoopbackServer server([&](const auto& /*request*/) { return completion(content); });
  Contests groups;
  judge_at(server)->score(groups.all);
  CHECK(groups.all[0].scores == Scores{0.5, 0.5, 0.5});
}

TEST_CASE("an endpoint is asked again when it is busy, and without the fields that it refuses") {
  int count = 0;
  LoopbackServer server([&](const LoopbackServer::Request& request) {
    if (++count <= 2) return Reply{count == 1 ? 429 : 503, {{"Retry-After", "0"}}, ""};
    return request.body.find("response_format") == std::string::npos ? prefer_longer(request)
                                                                     : Reply{400, {}, ""};
  });
  Contests groups;
  judge_at(server)->score(groups.all);
  CHECK(groups.all[0].scores == Scores{0.5, 0, 1});
  CHECK(server.take_requests().size() == 2 + 2 + 6);  // busy, with the format, and answered
}

TEST_CASE(
    "an endpoint that fails, stalls or writes nonsense is named without its key, and earlier scores stay") {
  const auto failing = GENERATE(table<Reply, std::string>({
      {Reply{401, {}, R"({"error": {"message": "Incorrect API key: sk-secret"}})"},
       "put a valid key in PREFOPT_JUDGE_KEY"},
      {Reply{404, {}, "no such model"}, "status 404 (no such model)"},
      {Reply{500, {{"Retry-After", "0"}}, "broken"}, "status 500 (broken)"},
      {Reply{200, {}, "<html>"}, "sent no chat completion"},
      {completion("A is good, but B is too"), "neither A, B nor tie"},
      {Reply{0, {}, ""}, "did not answer within 1 s"},
  }));
  const Reply& reply = std::get<0>(failing);
  int count = 0;
  LoopbackServer server([&](const LoopbackServer::Request& request) {
    if (++count > 6 && reply.status == 0) sleep_for(2.5);
    return count > 6 ? reply : prefer_longer(request);
  });
  ::setenv("PREFOPT_JUDGE_KEY", "sk-secret", 1);
  const auto judge = judge_at(server, "/v1", reply.status == 0 ? 1 : 60);
  ::unsetenv("PREFOPT_JUDGE_KEY");
  Contests groups;
  groups.all[1].answers[1] = "other";
  CHECK_THAT(groups.failure_of(*judge),
             ContainsSubstring(std::get<1>(failing)) && !ContainsSubstring("sk-secret"));
  CHECK(groups.all[0].scores == Scores{0.5, 0, 1});
  CHECK(groups.all[1].scores.empty());
  CHECK(server.take_requests().at(0).headers.at("authorization") == "Bearer sk-secret");
}

TEST_CASE("a judge's setting is read back as it was written, and never holds a key") {
  const auto load = [](const std::string& value) {
    return load_config(kTinyConfig, std::array{"online.judge=" + value});
  };
  const Scratch scratch;
  for (const char* value : {"org/reward: 1", "{command: [sh, -c, 'a \"b\"'], timeout_seconds: 5}",
                            "{url: 'http://127.0.0.1:1/v1', model: m, criteria: Short., parallel: 2}"}) {
    const std::string resolved = resolved_yaml(load(value));
    CHECK(resolved_yaml(load_config(scratch.write("config.yaml", resolved))) == resolved);
  }
  for (const auto& bad : std::vector<std::pair<std::string, std::string>>{
           {"{url: 'http://me:sk-secret@127.0.0.1/v1', model: m}", "PREFOPT_JUDGE_KEY"},
           {"{url: 'http://127.0.0.1/v1?key=sk-secret', model: m}", "PREFOPT_JUDGE_KEY"},
           {"{url: 'http://127.0.0.1/v1', model: m, api_key: sk-secret}", "PREFOPT_JUDGE_KEY"},
           {"{url: 'http://127.0.0.1/v1'}", "name of its `model`"},
           {"http://127.0.0.1/v1", "{url: URL, model: NAME}"},
           {"{command: python3 judge.py}", "such as [python3, program.py]"},
           {"{command: []}", "name a program"},
           {"{command: [a], criteria: b}", "no effect"},
           {"{weight: 2}", "needs one of"}})
    CHECK_THAT(refusal([&] { load(bad.first); }),
               ContainsSubstring(bad.second) && !ContainsSubstring("sk-secret"));
}

}  // namespace
}  // namespace prefopt::test
