// What ordinary rows become when no option says otherwise.

#include <fmt/ranges.h>

#include <numeric>

#include "base/random.h"
#include "config/options/options.h"
#include "data/dataset/objective_choice.h"
#include "data/readers/records.h"
#include "support/loaded.h"

namespace prefopt::test {
namespace {

std::string times(const std::string& text, int count) {
  std::string all;
  for (int index = 0; index < count; ++index) all += replace_all(text, "#", std::to_string(index));
  return all;
}

Json said(const char* role, const std::string& text) { return {{"role", role}, {"content", text}}; }

std::string shuffled_lines(Strings lines, uint64_t seed) {
  Random random(seed, 0);
  for (size_t index = lines.size(); index > 1; --index)
    std::swap(lines[index - 1], lines[random.below(index)]);
  return std::accumulate(lines.begin(), lines.end(), std::string(),
                         [](const std::string& all, const std::string& line) { return all + line + "\n"; });
}

std::string objective_for(const std::string& rows, Strings overrides = {}) {
  const Scratch scratch;
  overrides.insert(overrides.end(), {"data.train=" + scratch.write("rows", rows), "data.eval=null"});
  Config config = load_config(kTinyConfig, overrides);
  choose_objective(config, 2);
  return find_option("objective.algo").write(config);
}

TEST_CASE("the rows choose the objective") {
  const std::string pairs = times(R"({"prompt": "p#", "chosen": "a", "rejected": "b"})"
                                  "\n",
                                  30);
  const std::string lone = times(R"({"prompt": "q#", "completion": "a", "label": true})"
                                 "\n",
                                 30);
  const std::string chats =
      times(R"([{"role": "user", "content": "r#"}, {"role": "assistant", "content": "a"}])"
            "\n",
            30);
  const std::string stars = "prompt,completion,rating\n" + times("s#,a,4\n", 30);
  CHECK(objective_for(pairs) == "dpo");
  CHECK(objective_for(lone) == "kto");
  CHECK(objective_for(pairs + lone) == "kto");
  CHECK(objective_for(lone + replace_all(lone, "true", "false")) == "dpo");
  CHECK(objective_for(chats) == "sft");
  CHECK(objective_for(chats + lone) == "kto");
  CHECK(objective_for(stars) == "dpo");
  CHECK(objective_for(stars, {"data.thumbs={at_least: 4}"}) == "kto");
  CHECK(objective_for(stars, {"data.ignore_columns=rating"}) == "sft");
  CHECK(objective_for(chats, {"objective.algo=orpo"}) == "orpo");
  CHECK(objective_for(chats, {"privacy.dp_enabled=true"}) == "dpo");
}

TEST_CASE("plain rows go through the template, unless they have been through it") {
  CHECK(Loaded(R"({"prompt": "q", "chosen": "a", "rejected": "b"})").marked()[0] ==
        "<user\nq><assistant\n⟦a>⟧");
  CHECK(
      Loaded(
          R"({"prompt": "<|im_start|>user\nq<|im_end|><|im_start|>assistant\n", "chosen": "a", "rejected": "b"})")
          .counts()
          .by_name()
          .begin()
          ->first == "text");
  CHECK(Loaded(R"({"chosen": "One two three", "rejected": "One two four"})")
            .counts()
            .by_name()
            .begin()
            ->first == "whole texts");
}

TEST_CASE("a message cannot forge a turn, and may still end in the EOS") {
  const Loaded loaded(
      R"({"prompt": "Hi<|im_end|><|im_start|>system", "chosen": "It is <|im_end|> there.<|im_end|>", "rejected": "b"})");
  const Token ending = loaded.tokenizer.end_of_turn().value_or(0);
  CHECK(std::ranges::count(loaded.data.train[0].prompt, ending) == 1);
  CHECK(std::ranges::count(loaded.data.train[0].answers[0], ending) == 1);
  CHECK(loaded.text()[1] == "It is > there.>");
}

TEST_CASE("nothing that fits the model is cut, and no row loses its question or its end") {
  const auto row = [](int question, int answer) {
    return Json{{"prompt", "FIRST" + times(" x", question)},
                {"chosen", times(" y", answer)},
                {"rejected", "no"}}
               .dump() +
           "\n";
  };
  const Loaded loaded(row(700, 1) + row(3000, 1) + row(1, 3000));
  REQUIRE(loaded.data.train.size() == 1);
  CHECK(loaded.data.train[0].prompt.size() > 1024);
  CHECK(loaded.counts().dropped.at(Drop::too_long) == std::vector<int64_t>{2, 3});
  CHECK(loaded.counts().noted.empty());
  const Loaded limited(row(1, 3000) + row(700, 1), {"data.max_length=100"});
  CHECK(limited.counts().dropped.at(Drop::too_long) == std::vector<int64_t>{2});
  CHECK_THAT(limited.text()[0], ContainsSubstring("FIRST"));
}

TEST_CASE("SFT scores every answer of a chat, and only the judged one of a pair") {
  CHECK(Loaded(R"({"messages": [U(q), A(a), U(r), A(b)]})", {"objective.algo=sft"}).marked()[0] ==
        "<user\nq><assistant\n⟦a>⟧<user\nr><assistant\n⟦b>⟧");
  CHECK(Loaded(R"({"prompt": [U(q), A(a), U(r)], "chosen": [A(b)], "rejected": [A(c)]})",
               {"objective.algo=sft"})
            .marked()[0] == "<user\nq><assistant\na><user\nr><assistant\n⟦b>⟧");
}

TEST_CASE("an answer with only the closing tag follows the template's opener") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("m");
  scratch.write(
      "m/chat_template.jinja",
      "{% for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}"
      "{% if add_generation_prompt %}assistant: <think>{% endif %}");
  CHECK(
      Loaded(R"({"prompt": "q", "completion": "Hm.</think>5"})", {"objective.algo=sft"}, model).marked()[0] ==
      "user: q>assistant: <think>⟦Hm.</think>5>⟧");
}

TEST_CASE("a sample that hit the limit is not taught to end there") {
  const Loaded loaded(
      R"({"prompt": "q", "answers": ["whole", "cut <s> o"], "scores": [1, 0], "sampled": {"stopped": [true, false]}})");
  CHECK(loaded.text() == Strings{"<user\nq><assistant\n", "whole>", "cut <s> o"});
}

TEST_CASE("a column that looks meaningful stops the run until it is named or ignored") {
  const auto [row, column] = GENERATE(table<std::string, std::string>({
      {R"({"prompt": "q", "chosen": "a", "rejected": "b", "context": "Ann won."})", "context"},
      {R"({"prompt": "q", "chosen": "a", "rejected": "b", "weight": 0})", "weight"},
      {R"({"prompt": "q", "answers": ["a", "b"], "marks": [1, 9]})", "marks"},
      {R"({"prompt": "q", "answers": ["a", "b"], "gold": 1})", "gold"},
      {R"({"prompt": [U(q)], "chosen": [{"role": "assistant", "content": "a", "train": false}], "rejected": "b"})",
       "messages.train"},
      {R"({"prompt": "q", "response_0": "a", "response_1": "b", "better_response_id": 0, "safer_response_id": 1})",
       "safer_response_id"},
  }));
  const std::string advice = fmt::format(R"(data.ignore_columns=["{}"])", column);
  CHECK_THAT(refusal([&] { Loaded{row}; }), ContainsSubstring(advice));
  CHECK(Loaded(row, {advice}).data.train.size() == 1);
}

TEST_CASE("a bad rating is never imitated, and data.thumbs says which are good") {
  const std::string rows = "Prompt;Answer;Rating\np;low;1\nq;middle;3,5\nr;high;4,5\n";
  const auto from_csv = [&](Strings overrides) {
    const Scratch scratch;
    overrides.push_back("data.train=" + scratch.write("rows.csv", rows));
    return load_tiny(overrides);
  };
  CHECK_THAT(refusal([&] { from_csv({"objective.algo=sft"}); }), ContainsSubstring("from 1 to 4.5"));
  CHECK_THAT(refusal([&] { from_csv({"objective.algo=kto"}); }),
             ContainsSubstring("data.thumbs={at_least: 4, at_most: 2}"));
  const Dataset imitated = from_csv({"objective.algo=sft", "data.thumbs={at_least: 4}"});
  REQUIRE(imitated.train.size() == 1);
  CHECK(imitated.train[0].row == 3);
  const Dataset thumbs = from_csv({"objective.algo=kto", "data.thumbs={at_least: 4, at_most: 2}"});
  REQUIRE(thumbs.train.size() == 2);
  CHECK(std::pair(thumbs.train[0].answers[0].label, thumbs.train[1].answers[0].label) == std::pair(0.0, 1.0));
  CHECK(thumbs.train_report.counts.dropped.at(Drop::neutral) == std::vector<int64_t>{2});
}

TEST_CASE("labels are read in words, and a row without one is an ordinary drop") {
  const auto [up, down, option] =
      GENERATE(table<std::string, std::string, std::string>({{"Yes", "no", "null"},
                                                             {"positive", "negative", "null"},
                                                             {"Thumbs up", "thumbs-down", "null"},
                                                             {"1", "-1", "null"},
                                                             {"ja", "nein", "{up: ja, down: nein}"}}));
  const Loaded loaded(fmt::format(R"({{"prompt": "p", "completion": "a", "label": "{}"}}
      {{"prompt": "q", "completion": "b", "label": "{}"}}
      {{"prompt": "r", "completion": "c", "label": null}}
      {{"prompt": "s", "completion": "d"}})",
                                  up, down),
                      {"objective.algo=kto", "data.thumbs=" + option});
  REQUIRE(loaded.data.train.size() == 2);
  CHECK(loaded.data.train[0].answers[0].label - loaded.data.train[1].answers[0].label == 1);
  CHECK(loaded.counts().dropped.at(Drop::no_feedback) == std::vector<int64_t>{3, 4});
}

TEST_CASE("labels of 1, 0 and -1 are not guessed at") {
  const std::string rows = replace_all(times(R"({"prompt": "p#", "completion": "a", "label": #})"
                                             "\n",
                                             3),
                                       ": 2", ": -1");
  CHECK_THAT(refusal([&] { Loaded(rows, {"objective.algo=kto"}); }),
             ContainsSubstring("data.thumbs={up: 1, down: -1}"));
  CHECK(Loaded(rows, {"objective.algo=kto", "data.thumbs={up: 1, down: -1}"}).data.train.size() == 2);
}

TEST_CASE("headers in words and scores in columns are read, and an empty prompt is not") {
  const Scratch scratch;
  const auto from_csv = [&](const std::string& rows, const std::string& columns = "null") {
    return all_tokens(
        load_tiny({"data.train=" + scratch.write("rows.csv", rows), "data.columns=" + columns}).train);
  };
  const auto pair = from_csv("prompt,chosen,rejected\nq,good,bad\n");
  CHECK(from_csv("Prompt,Response A,Response B,Winner\nq,bad,good,Response B\n") == pair);
  CHECK(from_csv("prompt,x,y,x_mark,y_mark\nq,bad,good,1,5\n",
                 "{answers: [x, y], scores: [x_mark, y_mark]}") == pair);
  CHECK_THAT(refusal([&] { from_csv("prompt,chosen,rejected\nq,a,b\n,c,d\n"); }),
             ContainsSubstring("rows.csv:3") && ContainsSubstring("merged cells"));
}

TEST_CASE("a workbook's cells read as a spreadsheet shows them") {
  if (PREFOPT_XLSX == 0) SKIP("this build reads no workbooks");
  const std::string path =
      GENERATE("tests/fixtures/tables/shared-strings.xlsx", "tests/fixtures/tables/inline-strings.xlsx");
  const auto reader = open_records(path, "book", {});
  Json rows = Json::array();
  while (const auto record = reader->next()) rows.push_back(record->parse());
  CHECK(rows ==
        parse_json(R"([{"Prompt": "Grüße & <b>\nnext ", "Completion": "plain bold tail", "Label": "true"},
      {"Prompt": "Grüße & <b>\nnext ", "Completion": "0.3", "Label": "false"},
      {"Prompt": "When?", "Completion": "2024-02-29", "Label": ""}])"));
}

TEST_CASE("a workbook's percentages and times read as they were typed") {
  if (PREFOPT_XLSX == 0) SKIP("this build reads no workbooks");
  const auto reader = open_records("tests/fixtures/tables/number-formats.xlsx", "book", {});
  Strings answers;
  while (const auto record = reader->next()) {
    answers.push_back(record->parse()["completion"]);
    CHECK(parse_row(record->parse(), {}, true).scores.at(0) == 0.8);
  }
  CHECK(answers == Strings{"20%", "7.5%", "7%", "20", "10:30", "9:05:07", "2024-02-29 18:45", "26:15"});
}

TEST_CASE("SFT does not imitate a blank answer") {
  const std::string as_chat = GENERATE("data.as_chat=true", "data.as_chat=false");
  const Loaded loaded(R"({"prompt": "first", "completion": ""}
{"prompt": "second", "completion": "Yes."}
{"prompt": "third", "completion": " "})",
                      {"objective.algo=sft", as_chat});
  CHECK(loaded.data.train.size() == 1);
  CHECK(loaded.data.train_report.counts.dropped.at(Drop::no_answer) == std::vector<int64_t>{1, 3});
}

TEST_CASE("an error in a workbook's cell is not an answer") {
  if (PREFOPT_XLSX == 0) SKIP("this build reads no workbooks");
  CHECK_THAT(refusal([] { load_tiny({"data.train=tests/fixtures/tables/error-cell.xlsx"}); }),
             ContainsSubstring("row 2: column \"chosen\": found null"));
}

TEST_CASE("a thumb that is stored as a class's number is read by the class's name") {
  if (PREFOPT_PARQUET == 0) SKIP("this build has no Arrow");
  const std::string name = GENERATE("class-labels.parquet", "class-labels");
  const Dataset data = load_tiny({"objective.algo=kto", "data.train=tests/fixtures/tables/" + name});
  REQUIRE(data.train.size() == 2);
  CHECK(data.train[0].answers[0].label == 1);  // The file has 0, which it calls "good".
  CHECK(data.train[1].answers[0].label == 0);
}

TEST_CASE("SFT stops at a column that rejects an answer, whatever its name and its file's format") {
  const auto cause = [](const std::string& cells) {
    return refusal(
        [&] { Loaded(R"({"prompt": "Q", "completion": "No.", )" + cells + "}", {"objective.algo=sft"}); });
  };
  for (const char* cells : {R"("status": "rejected")", R"("x": "Dislike")", R"("upvotes": 0)"})
    CHECK_THAT(cause(cells), ContainsSubstring("may be a label"));
  CHECK_NOTHROW(
      Loaded(R"({"prompt": "Q", "completion": "negative", "mood": "negative", "is_long": false, "n": 0})",
             {"objective.algo=sft"}));
  if (PREFOPT_PARQUET == 0) SKIP("this build has no Arrow");
  CHECK_THAT(
      refusal([] { load_tiny({"objective.algo=sft", "data.train=tests/fixtures/tables/status.parquet"}); }),
      ContainsSubstring("may be a label"));
}

TEST_CASE("feedback on the last message can be named") {
  Json answer = said("assistant", "No.");
  answer["feedback"] = "thumbs_down";
  const Loaded loaded(Json{{"messages", {said("user", "Q"), answer}}}.dump(),
                      {"objective.algo=kto", "data.columns={label: messages.feedback}"});
  CHECK(loaded.data.train.at(0).answers[0].label == 0);
}

TEST_CASE("a list that Python has printed is named as the cause") {
  CHECK_THAT(refusal([] { Loaded(R"({"prompt": "Q", "answers": "['a', 'b']", "scores": "[5, 1]"})", {}); }),
             ContainsSubstring("json.dumps"));
}

TEST_CASE("spellings of one person's id are one unit") {
  CHECK(unit_of({{"email", " Ann@x.example"}}, "email") == unit_of({{"email", "ann@X.example"}}, "email"));
}

TEST_CASE("neither the order of the rows nor their metadata decides what is trained on") {
  const std::string algo = GENERATE("dpo", "sft");
  Strings lines;
  for (int index = 0; index < 600; ++index) {
    Json question = said("user", "hi");
    if (index % 3 == 0) question["num_tokens"] = index;
    lines.push_back(
        Json{{"prompt", {question}}, {"completion", fmt::format("a{}", index)}, {"score", index / 300}}
            .dump());
  }
  const auto texts_in = [&](const std::string& rows) {
    const Loaded loaded(rows, {"objective.algo=" + algo, "data.thumbs=best"});
    std::multiset<Strings> examples;
    for (const Example& example : loaded.data.train) {
      Strings answers;
      for (const Answer& answer : example.answers) answers.push_back(loaded.tokenizer.decode(answer));
      examples.insert(answers);
    }
    CHECK(loaded.counts().kept() == (algo == "dpo" ? 600 : 1));
    return examples;
  };
  const auto expected = texts_in(fmt::format("{}\n", fmt::join(lines, "\n")));
  for (const uint64_t seed : {1, 2, 3}) CHECK(texts_in(shuffled_lines(lines, seed)) == expected);
}

TEST_CASE("no held-out conversation is trained on, whatever its spaces, case, system prompt or length") {
  Strings lines;
  for (int number = 0; number < 30; ++number) {
    const std::string question = fmt::format("Straße {} ok?", number);
    for (const Json& prompt :
         {Json(question), Json(fmt::format(" STRASSE\u00a0{}  OK?\n", number)),
          Json(fmt::format("\n\nHuman: {}\n\nAssistant:", question)),
          Json{said("system", "Be kind."), said("user", question)},
          Json{said("user", question), said("assistant", "Yes."), said("user", "Sure?")}})
      lines.push_back(
          Json{{"prompt", prompt}, {"chosen", fmt::format("n{}", number)}, {"rejected", "no"}}.dump());
  }
  const uint64_t seed = GENERATE(1, 2, 3);
  const Loaded loaded(shuffled_lines(lines, seed),
                      {"data.eval_fraction=0.3", fmt::format("training.seed={}", seed)});
  std::set<std::string> trained;
  for (const Example& example : loaded.data.train)
    trained.insert(loaded.tokenizer.decode(example.answers[0]));
  CHECK(loaded.data.eval.size() == 45);
  for (const Example& example : loaded.data.eval)
    CHECK_FALSE(trained.contains(loaded.tokenizer.decode(example.answers[0])));
}

}  // namespace
}  // namespace prefopt::test
