#include "config/options/config_file.h"
#include "config/options/online_types.h"
#include "data/dataset/prompts.h"
#include "judge/judge_list.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

JudgeList judges_of(const std::string& setting) {
  Config config;
  set_from_command_line(config, "online.judge", setting);
  return {config.online.judge, JudgeUse::streaming, {}};
}

PromptRow row_with(Json columns) {
  columns["prompt"] = "Why?";
  return PromptRow::parse(columns, {.columns = {}, .as_chat = true}, false);
}

double checked(const std::string& setting, const PromptRow& row, const std::string& answer,
               Finish finish = Finish::stop) {
  JudgeList judges = judges_of(setting);
  judges.check_row(row);
  judges.prepare(std::array{&row});
  std::array groups{AnswerGroup{&row, {answer}, {}, {{finish}}}};
  judges.score(groups);
  return groups[0].scores.at(0);
}

TEST_CASE("the number checker reads a result as people and models write it") {
  const auto [right, answer, score] = GENERATE(table<Json, std::string, int>({
      {"She sells 9 * 2 = <<9*2=18>>18.\n#### 18", "First 9, so she makes $18.", 1},
      {"#### 1,080", "It is 1080.00", 1},
      {1080, "That is 1\u202F080 metres.", 1},
      {18, "18 or maybe 19", 0},
      {18, "#### 18\n", 1},
      {18, "#### Step 1\nAdd 9 and 9 to get 18", 1},
      {18, R"(So \boxed{18}, which took 2 steps.)", 1},
      {18, R"(\boxed{17} or 18)", 0},
      {18, R"(\boxed{17, 18})", 0},
      {2, R"(\boxed{\sqrt{2}})", 0},
      {18, "<answer>x = 18</answer> in 3 days", 1},
      {18, "It carries **18 kg** in 3 trips.", 1},
      {18, "**Step 3:** that gives 18", 1},
      {18, "<think>18</think>I do not know.", 0},
      {18, "<think>maybe 17</think>18", 1},
      {18, "<think>it is 18", 0},
      {-5, "The change is -$5.", 1},
      {-5, "It is −5", 1},
      {5, "10-5", 1},
      {5, "It is -5", 0},
      {0.75, R"(\boxed{\dfrac{3}{4}})", 1},
      {"3/4", "About .75", 1},
      {"-1/2", R"(\boxed{-\frac{1}{2}})", 1},
      {"1/3", "0.333", 0},
      {1500, "1.5e3", 1},
      {3, "1,2,3", 1},
      {0, "0.0", 1},
      {0, "1/0", 0},
      {"123456789012", "123456789013", 0},
      {Json::array({"2", "3"}), "3", 1},
      {18, "", 0},
      {0.5, R"(\boxed{\dfrac12})", 1},
      {R"(\frac12)", R"(\boxed{12})", 0},
      {2.5, R"(\boxed{2\frac{1}{2}})", 1},
      {1.5, "1 1/2 cups", 1},
      {18, R"(\boxed{18 \text{ cm}^2})", 1},
      {18, "The area is 18 m^2", 1},
      {18, R"(\boxed{9 \times 2 = 18})", 1},
      {3, "at 3:00 PM", 1},
      {30, "at 3:30 PM", 0},
      {70000, "70 000 dollars", 1},
      {18, "The answer is 18 dollars for 9 eggs.", 1},
      {18, "The answer is 9 * 2 = 18.", 1},
      {18, "**Answer:** $18 (9 eggs at $2)", 1},
      {18, "She makes **$18** in 5 days.\n\nHope it helps!", 1},
      {"123456789012345678", "123456789012345677", 0},
  }));
  CAPTURE(right, answer);
  CHECK(checked("{check: number}", row_with({{"answer", right}}), answer) == score);
}

TEST_CASE("an answer that was cut off passes only with a result that it has closed") {
  const PromptRow row = row_with({{"answer", 18}});
  CHECK(checked("{check: number}", row, "9 + 9 is 18", Finish::length) == 0);
  CHECK(checked("{check: number}", row, "#### 18", Finish::length) == 0);
  CHECK(checked("{check: number}", row, R"(\boxed{18} because)", Finish::length) == 1);
}

TEST_CASE("the other checkers score 1 or 0") {
  const auto [setting, right, answer, score] = GENERATE(table<std::string, Json, std::string, int>({
      {"{check: exact}", "Lima", " Lima\n", 1},
      {"{check: exact}", "Lima", "It is Lima", 0},
      {"{check: exact}", "Lima", R"(It is \boxed{\text{Lima}}.)", 1},
      {"{check: exact}", Json::array({"Rome", "Roma"}), "<think>Hm.</think>\nRoma", 1},
      {"{check: choice}", "B", "B", 1},
      {"{check: choice}", "(b)", "B) Paris", 1},
      {"{check: choice}", "B", "A is wrong. The answer is **B**.", 1},
      {"{check: choice}", "B", "Answer: (B) Paris", 1},
      {"{check: choice}", "B", "B is the correct answer.", 1},
      {"{check: choice}", "B", "Option B", 1},
      {"{check: choice}", "B", "The capital is Paris (B).", 1},
      {"{check: choice}", "B", "I think B", 1},
      {"{check: choice}", "B", "A city: **B) Paris**.", 1},
      {"{check: choice}", "B", "B or C", 0},
      {"{check: choice}", "A", "A dog is no fish.", 0},
      {"{check: choice}", "A", "The answer is A, B or C.", 0},
      {"{check: choice}", "A", "A. Rome\nB. Paris", 0},
      {"{check: choice}", "C", "The answer is Canada.", 0},
      {R"({check: regex, pattern: '(?s)^<a>.*</a>$'})", {}, "<a>\n</a>", 1},
      {R"({check: regex, pattern: '^yes'})", {}, "no\nyes", 0},
      {R"({check: regex, pattern: '^(?!.*sorry)'})", {}, "fine", 1},
      {R"({check: regex, pattern: '^(a+)+$'})", {}, std::string(80, 'a') + "b", 0},
      {"{check: json}", {}, R"( {"a": [1]} )", 1},
      {"{check: json}", {}, "7", 0},
      {"{check: json}", {}, R"({"a": NaN})", 0},
      {"{check: json}", {}, std::string(5000, '[') + std::string(5000, ']'), 0},
      {"{check: json, column: answer}", {{"a", 1}, {"b", 2}}, R"({"b": 2.0, "a": 1})", 1},
      {"{check: json, column: answer}", R"({"a": 1})", R"({"a": "1"})", 0},
      {"{check: think_format}", {}, "<think>a\nb</think>c", 1},
      {"{check: think_format}", {}, "So <think>a</think>c", 0},
      {"{check: think_format}", {}, "<think>a</think><think>b</think>", 0},
      {"{check: think_format}", {}, "<think>a", 0},
      {"{check: think_format}", {}, "<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>b", 1},
      {"{check: think_format}", {}, "<|channel|>final<|message|>b", 0},
      {"{check: exact}", "Lima",
       "<|channel|>analysis<|message|>Rome?<|end|><|start|>assistant<|channel|>final<|message|>Lima", 1},
      {"{check: exact}", "Lima", "<|channel|>analysis<|message|>Lima", 0},
      {"{check: json}", {}, "<|channel|>final <|constrain|>json<|message|>{}", 1},
  }));
  CAPTURE(setting, answer.substr(0, 60));
  CHECK(checked(setting, row_with({{"answer", right}}), answer) == score);
}

TEST_CASE("reasoning that the prompt has opened counts as reasoning") {
  PromptRow row = row_with({{"answer", 18}});
  row.opens_reasoning = true;
  CHECK(checked("{check: think_format}", row, "a</think>b") == 1);
  CHECK(checked("{check: number}", row, "it may be 18") == 0);
}

TEST_CASE(
    "a list's score is the weighted sum of the judges that apply, and the heaviest decide what passes") {
  JudgeList judges = judges_of(
      "[{check: regex, pattern: '!', weight: 0.25}, {check: number, column: n}, {check: exact, column: w}]");
  const PromptRow sum = row_with({{"n", 4}}), word = row_with({{"w", "a"}});
  judges.prepare(std::array{&sum, &word});
  std::array groups{AnswerGroup{&sum, {"4", "5!", "4!"}}, AnswerGroup{&word, {"a", "4"}}};
  judges.score(groups);
  CHECK(groups[0].scores == std::vector{1.0, 0.25, 1.25});
  CHECK(groups[1].scores == std::vector{1.0, 0.0});
  CHECK(judges.passes(groups[0], 0) == true);
  CHECK(judges.passes(groups[0], 1) == false);
  CHECK(judges.passes(groups[1], 0) == true);
  CHECK(judges_of("[{check: json}, {check: json}, {command: [a], name: json}]").names() ==
        std::vector<std::string>{"json_2", "json_3", "json"});
}

TEST_CASE("a judge that cannot score the rows is refused") {
  const auto [setting, second, words] = GENERATE(table<std::string, Json, std::string>({
      {"{check: number, column: result}", {{"answer", 2}}, "columns are: answer, prompt"},
      {"{check: number}", {{"answer", ""}}, "the row has no right answer"},
      {"{check: number}", {{"answer", "two"}}, "the right answer \"two\" is not one number"},
      {"{check: number}", {{"answer", "x+5"}}, "not one number"},
      {"{check: number}", {{"answer", R"(\frac{x}{5})"}}, "not one number"},
      {"[{check: json}, {check: number}]", Json::object(),
       "no row has a right answer for the judge \"number\""},
      {"number", Json::object(), "{check: number}"},
      {"{check: choice}", {{"answer", "A"}, {"A", "Rome"}}, "could only guess"},
      {"{check: choice}", {{"answer", 1}}, "is not an option's letter"},
      {"{check: regex, pattern: '('}", Json::object(), "not valid"},
      {"{check: regex}", Json::object(), "needs a `pattern`"},
      {"{check: json, pattern: a}", Json::object(), "`pattern` has no effect"},
      {"[{check: json, weight: 0}]", Json::object(), "weight of 0"},
      {"{command: [sh, -c, 'echo no']}", Json::object(), "when it was tried on the answer"},
  }));
  const PromptRow row = row_with(second);
  CHECK_THAT(refusal([&, &text = setting] { checked(text, row, ""); }), ContainsSubstring(words));
}

TEST_CASE("a question whose options the model would never see is refused") {
  const PromptRow row = row_with({{"answer", "A"}, {"choices", Json::array({"Rome", "Paris"})}});
  CHECK_THAT(refusal([&] { checked("{check: choice}", row, "A"); }), ContainsSubstring("could only guess"));
}

TEST_CASE("each of GSM8K's worked solutions passes as its own answer, and fails as the next row's",
          "[data]") {
  const std::vector<PromptRow> rows =
      read_prompts({.path = test_data("data/gsm8k.jsonl.gz")}, PromptForm::chat, {}, {});
  REQUIRE(rows.size() == 300);
  const auto result_in = [](const std::string& solution) { return solution.substr(solution.rfind("####")); };
  for (size_t index = 1; index < rows.size(); ++index) {
    const std::string own = rows[index].columns["answer"], other = rows[index - 1].columns["answer"];
    CHECK(checked("{check: number}", rows[index], own) == 1);
    CHECK(checked("{check: number}", rows[index], other) == (result_in(own) == result_in(other) ? 1 : 0));
  }
}

}  // namespace
}  // namespace prefopt::test
