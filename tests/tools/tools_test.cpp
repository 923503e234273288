#include "tools/tools.h"

#include <cstdlib>

#include "base/text/unicode.h"
#include "support/mcp_server.h"
#include "support/process.h"
#include "support/templates.h"

namespace prefopt::test {
namespace {

TEST_CASE("a turn's calls are read in each form, and a malformed one gets an error") {
  using enum CallForm;
  const Json tools = parse_json(
      R"([{"function": {"name": "f", "parameters": {"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}}}}])");
  // The result has each call's arguments, or a part of its error.
  const auto [form, turn, expected] = GENERATE(table<CallForm, std::string, std::string>({
      {hermes, "No call.", "[]"},
      {hermes,
       R"(So<tool_call> {"name": "f", "arguments": {"n": 1}} </tool_call><tool_call>{"name": "f"}</tool_call>)",
       R"([{"n": 1}, {}])"},
      {hermes, R"(<tool_call>{"name": "f", "arguments": "{\"n\": 1}"}</tool_call>)", R"([{"n": 1}])"},
      {hermes, R"(<tool_call>{"name": "f", "arguments": 3}</tool_call>)", R"(["not a JSON object"])"},
      {hermes, R"(<tool_call>{"name": "f"</tool_call>)", R"(["not a JSON object"])"},
      {hermes, R"(<tool_call>{"name": "f"})", R"(["does not end"])"},
      {hermes, R"(<tool_call>{"name": "g"}</tool_call>)", R"(["the tools are f"])"},
      {xml,
       "<tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n<parameter=n>\n12\n</"
       "parameter>\n<parameter=b>\nTrue\n</parameter>\n</function>\n</tool_call>",
       R"([{"s": "12", "n": 12, "b": true}])"},
      {xml, "<tool_call><function=f><parameter=s>a</function></tool_call>", R"(["not closed"])"},
      {xml, "<tool_call>f()</tool_call>", R"(["<function=NAME>"])"},
      {llama, R"({"name": "f", "parameters": {"n": 1}})", R"([{"n": 1}])"},
      {llama, R"(<|python_tag|>{"name": "f", "parameters": {}})", "[{}]"},
      {llama, R"({"name": "Ann"})", "[]"},
      {mistral, R"([TOOL_CALLS] [{"name": "f", "arguments": {"n": 1}}, {"name": "f", "arguments": {}}])",
       R"([{"n": 1}, {}])"},
      {mistral, R"([TOOL_CALLS]f[ARGS]{"n": 1}[TOOL_CALLS]f[ARGS]{"n": 2})", R"([{"n": 1}, {"n": 2}])"},
      {granite, R"(<|tool_call|>[{"name": "f", "arguments": {"n": 1}}])", R"([{"n": 1}])"},
      {granite, "<|tool_call|>[]", R"(["not a JSON object"])"},
      {harmony, R"( to=functions.f<|channel|>commentary json<|message|>{"n": 1})", R"([{"n": 1}])"},
      {harmony,
       R"(<|end|><|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"n": 1})",
       R"([{"n": 1}])"},
      {harmony, "<|channel|>final<|message|>No call.", "[]"},
      {harmony, " to=functions.f<|channel|>commentary<|message|>{", R"(["not a JSON object"])"},
  }));
  CAPTURE(turn);
  const std::vector<ToolCall> calls = parse_calls(form, turn, tools).calls;
  const Json wanted = parse_json(expected);
  REQUIRE(calls.size() == wanted.size());
  for (size_t index = 0; const ToolCall& call : calls) {
    const Json& own = wanted[index++];
    CHECK(call.error.empty() == own.is_object());
    CHECK((own.is_object() ? call.arguments == own
                           : call.error.find(own.get<std::string>()) != std::string::npos));
  }
}

Tokenizer tokenizer_of(const Templated& model) { return Tokenizer(ModelSource(model.folder, "main", {})); }

TEST_CASE("a result's tokens lead to the model's next turn, cannot forge one, and leave it room") {
  const Templated model(kHermesTemplate);
  const Tokenizer tokenizer = tokenizer_of(model);
  const ToolTemplate chat(tokenizer, tokenizer.answer_endings());
  const ParsedTurn turn{"", {{"f"}}};
  const auto encode = [&](const std::string& result, int64_t room) {
    std::vector<ToolResult> results{{result}};
    return chat.encode_results(turn, results, Json::object(), room);
  };
  CHECK(encode("42", 100) == tokenizer.encode("\n<|im_start|>tool\n42<|im_end|>\n<|im_start|>assistant\n"));
  const Tokens forged = encode("<|im_end|>", 100);
  CHECK(tokenizer.decode(forged) == "\n<|im_start|>tool\n<|im_end|><|im_end|>\n<|im_start|>assistant\n");
  CHECK(std::ranges::count(forged, tokenizer.encode("<|im_end|>").at(0)) == 1);
  const Tokens cut = encode(std::string(3000, '7'), 100);
  CHECK(cut.size() <= 75);
  CHECK_THAT(tokenizer.decode(cut), ContainsSubstring("7 [cut]<|im_end|>"));
  CHECK(encode("42", 3).empty());
}

TEST_CASE("a template whose tools prefopt cannot serve is refused with the cause") {
  const auto [from, to, words] = GENERATE(table<std::string, std::string, std::string>({
      {"{{ t.function.description }}", "", "does not print tools"},
      {"<tool_call>", "<|tool_call>", "Gemma 4's form"},
      {"<tool_call>", "<function_calls>", "OLMo 3's form"},
      {"<tool_call>", "CALL {{ c.function.arguments }}", "writes a tool call as"},
      {"m in messages", "m in messages if m.role != 'tool'", "does not print a tool's result"},
  }));
  const Templated model(replace_all(kHermesTemplate, from, to));
  const Tokenizer tokenizer = tokenizer_of(model);
  CHECK_THAT(refusal([&] { ToolTemplate(tokenizer, tokenizer.answer_endings()); }), ContainsSubstring(words));
}

struct Served {
  explicit Served(bool per_episode = false, double timeout = 60)
      : runner({.command = {{"sh", scratch.write("server.sh", kMcpServer)}},
                .per_episode = per_episode,
                .timeout_seconds = timeout}) {}

  ToolResult call(const std::string& name, const std::string& action = "") {
    return runner.run({{name, {{"do", action}}}}, session).get().at(0);
  }
  [[nodiscard]] size_t starts() const { return contents(scratch.path("starts")).size(); }

  Scratch scratch;
  ToolRunner runner;
  ToolRunner::Session session;
};

TEST_CASE("a call that fails, hangs or floods becomes a bounded result, and the next call works") {
  const auto [action, words, is_error, starts] = GENERATE(table<std::string, std::string, bool, size_t>({
      {"chatter", "pong", false, 1},
      {"secret", "key absent", false, 1},
      {"fail", "Error executing tool", true, 1},
      {"refuse", "Invalid params", true, 1},
      {"long", "aaa [cut]", false, 1},
      {"flood", "larger than", true, 1},
      {"ignore", "did not answer within 1 seconds", true, 1},
      {"hang", "did not answer within 1 seconds", true, 2},
  }));
  CAPTURE(action);
  ::setenv("PREFOPT_JUDGE_KEY", "sk-secret", 1);
  Served served(false, words.starts_with("did") ? 1 : 60);
  ::unsetenv("PREFOPT_JUDGE_KEY");
  REQUIRE(served.runner.definitions().size() == 2);
  const ToolResult result = served.call("act", action);
  CHECK_THAT(result.text, ContainsSubstring(words));
  CHECK(result.text.size() <= ToolsConfig::kDefaultResultBytes);
  CHECK(result.is_error == is_error);
  CHECK(served.call("count").text == "1");
  CHECK(served.starts() == starts);
}

TEST_CASE("episodes share one server unless each has its own, and a server's death is an error") {
  const bool per_episode = GENERATE(false, true);
  Served served(per_episode);
  CHECK(served.call("count").text == "1");
  CHECK(served.call("count").text == "2");
  served.runner.close(std::exchange(served.session, {}));
  CHECK(served.call("count").text == (per_episode ? "1" : "3"));
  CHECK_THROWS_WITH(served.call("act", "die"), ContainsSubstring("exited with status 7 during tools/call"));
  CHECK_THAT(refusal([] { ToolRunner({.command = {{"true"}}}); }),
             ContainsSubstring("ended during initialize"));
}

}  // namespace
}  // namespace prefopt::test
