// The shapes of rows, and the rule that every part of a row is either used or named.

#include <regex>
#include <sstream>

#include "base/console/progress.h"
#include "base/random.h"
#include "base/text/unicode.h"
#include "report/findings/inspection.h"
#include "support/loaded.h"
#include "support/templates.h"

namespace prefopt::test {
namespace {

constexpr const char* kIgnoreAll = "data.ignore_columns=['*']";

Strings good_over_bad(const std::string& prompt = "<user\nq><assistant\n") {
  return {prompt + "⟦good>⟧", prompt + "⟦bad>⟧"};
}

Strings sft_on_best() { return {"objective.algo=sft", "data.thumbs=best"}; }

TEST_CASE("each tool's rows are read with no option, with the better answer first") {
  const std::string row = GENERATE(
      R"({"instruction": "q", "input": "", "chosen": "good", "rejected": "bad"})",
      R"({"instruction": "q", "output": ["good", "bad"]})",
      R"({"messages": [U(q)], "chosen": "good", "rejected": A(bad)})",
      R"({"messages": [U(q), A(good)], "chosen": "good", "rejected": "bad"})",
      R"({"input": {"messages": [U(q)], "tools": []}, "preferred_output": [A(good)], "non_preferred_output": [A(bad)]})",
      R"({"messages": [U(q), A(good)], "rejected_response": "bad"})",
      R"({"messages": [U(q), A(good)], "rejected_messages": [U(q), A(bad)]})",
      R"({"query": "q", "response": "good", "rejected_response": "bad", "history": []})",
      R"({"chosen_messages": [U(q), {"role": "assistant", "content": [{"type": "text", "value": "good"}], "loss_weight": 1.0}], "rejected_messages": [U(q), A(bad)]})",
      R"({"contents": [{"role": "user", "parts": [{"text": "q"}]}], "completions": [{"score": 0, "completion": {"role": "model", "parts": [{"text": "bad"}]}}, {"score": 1, "completion": {"role": "model", "parts": [{"text": "good"}]}}]})",
      R"({"context": [U(q)], "completions": [{"rank": 1, "completion": [A(bad)]}, {"rank": 0, "completion": [A(good)]}]})",
      R"({"instruction": "q", "completions": [{"response": "bad", "overall_score": 2.5}, {"response": "unrated", "overall_score": null}, {"response": "good", "overall_score": 8}]})",
      R"({"context": [U(q)], "response1": "bad", "response2": "good", "overall_preference": 2})",
      R"({"context": [U(q)], "response1": "good", "response2": "bad", "overall_preference": -1})",
      R"({"history": "q", "human_ref_A": "bad", "human_ref_B": "good", "labels": 0})",
      R"({"prompt": "q", "response_0": "bad", "response_1": "good", "better_response_id": 1})",
      R"({"prompt": [U(q)], "response_a": "bad", "response_b": "good", "winner": "Model_B"})",
      R"({"conversation_a": [U(q), A(good)], "conversation_b": [U(q), A(bad)], "winner": "model_a"})",
      R"({"prompt": "[\"q\"]", "response_a": "[\"bad\"]", "response_b": "[\"good\"]", "winner_model_a": 0, "winner_model_b": 1, "winner_tie": 0})",
      R"({"prompt": [U(q)], "answers": ["good", "bad"], "chosen": null, "rejected": null})",
      R"({"prompt": [U(q)], "answers": ["bad", [A(good)]], "scores": ["-1", 0.5]})",
      R"({"prompt": "q", "response": "bad", "helpfulness": 1})"
      "\n"
      R"({"prompt": "q", "response": "good", "helpfulness": 4})",
      R"({"messages": [U(q), A(bad)], "label": false})"
      "\n"
      R"({"prompt": [U(q)], "completion": "good", "label": 1})",
      R"({"chosen": [{"role": "Human", "content": "q"}, {"role": "MODEL", "content": "good"}], "rejected": [U(q), A(bad)]})");
  CAPTURE(row);
  CHECK(Loaded(row).marked() == good_over_bad());
  CHECK(Loaded(row, sft_on_best()).marked() == Strings{good_over_bad()[0]});
  const Loaded thumbs(row, {"objective.algo=kto"});
  REQUIRE(thumbs.data.train.size() == 2);
  for (size_t index = 0; const Example& thumb : thumbs.data.train)
    CHECK(thumbs.marked()[index++] == good_over_bad()[thumb.answers[0].label == 1 ? 0 : 1]);
}

TEST_CASE("an input, a history and a system prompt join the prompt") {
  const std::string prompt = "<system\ns><user\nh><assistant\ni><user\nq\nmore><assistant\n";
  CHECK(
      Loaded(
          R"({"instruction": "q", "input": "more", "history": [["h", "i"]], "system": "", "system_prompt": "s", "chosen": "good", "rejected": "bad"})")
          .marked() == good_over_bad(prompt));
  CHECK(
      Loaded(
          R"({"in": {"texts": ["q", "more"], "rules": "s", "past": [U(h), A(i)]}, "out": [{"text": "bad"}, {"text": "good"}], "pick": 2})",
          {"data.columns={prompt: [in.texts.0, in.texts.1], system: in.rules, history: in.past, a: "
           "out.0.text, b: out.1.text, winner: pick}",
           "data.winner={a: 1, b: [2, 3]}"})
          .marked() == good_over_bad(prompt));
  CHECK(
      Loaded(
          R"({"prompt": "h\n<extra_id_1>Assistant\ni\n<extra_id_1>User\nq", "response": "good", "helpfulness": 4})",
          sft_on_best())
          .marked() == Strings{"<user\nh><assistant\ni><user\nq><assistant\n⟦good>⟧"});
}

TEST_CASE("ties, lone answers and thumbs-down are dropped and counted") {
  const std::string rows = R"({"prompt": "1", "response_a": "a", "response_b": "b", "winner": "tie"}
      {"prompt": "2", "completion": "a", "score": 3}
      {"prompt": "3", "completion": "a", "label": false}
      {"prompt": "4", "completion": "low", "score": 1}
      {"prompt": "5", "answers": ["a", "b", "c"]}
      {"prompt": "4", "completion": "high", "score": 2})";
  using Dropped = std::map<Drop, std::vector<int64_t>>;
  const Loaded ranked(rows, {"objective.algo=dpo", "data.as_chat=false"});
  CHECK(ranked.counts().dropped == Dropped{{Drop::tie, {1}}, {Drop::no_rival, {2, 3}}});
  CHECK(ranked.marked() == Strings{"4⟦high>⟧", "4⟦low>⟧", "5⟦a>⟧", "5⟦b>⟧", "5⟦c>⟧"});
  CHECK(Loaded(rows, sft_on_best()).counts().dropped ==
        Dropped{{Drop::tie, {1}}, {Drop::thumbs_down, {3}}, {Drop::not_best, {4}}});
  CHECK(Loaded(rows, {"objective.algo=kto"}).counts().rows_with(Note::middle_answers) ==
        std::vector<int64_t>{5});
}

TEST_CASE("a table may mix shapes, and leave the other shapes' cells empty") {
  const Scratch scratch;
  const std::string table = scratch.write(
      "log.csv",
      "prompt,completion,label,response_a,response_b,winner\n1,up,TRUE,,,\n2,,,bad,good,b\n3,down,0,,,\n");
  const Dataset data = load_tiny({"data.train=" + table, "objective.algo=kto"});
  std::vector<double> labels;
  for (const Example& thumb : data.train) labels.push_back(thumb.answers[0].label);
  CHECK(labels == std::vector<double>{1, 1, 0, 0});
}

TEST_CASE("weights and margins count only when they are named") {
  const std::string row = R"({"prompt": "q", "chosen": "a", "rejected": "b", "weight": 2, "margin": 0.5})";
  CHECK_THAT(refusal([&] { const Loaded loaded(row); }),
             ContainsSubstring(R"("margin", "weight" would be ignored)"));
  const Loaded ignored(row, {"data.ignore_columns=[weight, margin]"});
  CHECK(ignored.data.train[0].facts.weight == 1);
  const Loaded named(row, {"data.columns={weight: weight, margin: margin}"});
  CHECK(named.data.train[0].facts.weight == 2);
  CHECK(named.data.train[0].facts.margin == 0.5);
  CHECK(named.data.digest() != ignored.data.digest());
}

TEST_CASE("bad feedback and idle names are refused with the cause") {
  const auto [row, setting, message] = GENERATE(table<std::string, std::string, std::string>({
      {R"({"prompt": "q", "completion": "a", "label": 4})", "objective.algo=kto",
       R"(:1: column "label": found "4", and a label is true or false)"},
      {R"({"prompt": "q", "completion": "a"})", "objective.algo=kto", "no feedback on it"},
      {R"({"prompt": "q", "completion": "a", "label": true})", "objective.algo=dpo",
       "set objective.algo=kto"},
      {R"({"prompt": "q", "answers": ["a", "b"], "scores": null})", "objective.algo=dpo",
       R"(:1: column "scores" is empty)"},
      {R"({"prompt": "q", "completion": null, "label": true})", "objective.algo=kto",
       R"(:1: column "completion": found null)"},
      {R"({"prompt": "q", "response_a": "a", "response_b": "b", "winner": "a"})"
       "\n"
       R"({"response_a": "It is so", "response_b": "It is not", "winner": "a"})",
       "objective.algo=dpo", R"(:2: no column "prompt", which other rows have)"},
      {R"({"question": "q", "reply": "a", "feedback": {"stars": 1}})", "objective.algo=sft",
       "{completion: reply, score: feedback.stars}"},
      {R"({"prompt": "q", "answers": ["a", "b"], "scores": [1]})", "objective.algo=dpo",
       "a number for each of the 2 answers"},
      {R"({"prompt": "q", "answers": ["a", "b"], "scores": [1, "high"]})", "objective.algo=dpo",
       "expected a number"},
      {R"({"prompt": "q", "response_a": "a", "response_b": "b", "winner": 1})", "objective.algo=dpo",
       "does not guess what 1 means"},
      {R"({"prompt": "q", "response_a": "a", "response_b": "b", "winner": 3})", "data.winner={a: 1, b: 2}",
       "does not say what 3 means"},
      {R"({"prompt": "q", "chosen": "a", "rejected": "b", "w": -1})", "data.columns={weight: w}",
       "expected a number from 0"},
      {R"({"prompt": "q", "chosen": "a", "rejected": "b"})", "data.columns={weight: w}",
       R"(names "w" as weight, which no training row has)"},
      {R"({"prompt": "q", "chosen": "a", "rejected": "b"})", "data.winner={a: 1, b: 2}",
       "data.winner has no effect"},
      {R"({"prompt": [U(q)], "chosen": {"role": "agent", "content": "a"}, "rejected": "b"})",
       "objective.algo=dpo", R"(the answer's role is "agent")"},
  }));
  CHECK_THAT(refusal([&] { const Loaded loaded(row, {setting}); }), ContainsSubstring(message));
}

TEST_CASE("an error's advice, followed as it stands, gives the right result") {
  const std::string rows = GENERATE(
      R"({"input": "q", "output_1": "bad", "output_2": "good", "label": 1})",
      R"({"query": "q", "answer0": "bad", "answer1": "good", "preferred": 1})",
      R"({"request": {"prompt": "q"}, "replies": {"text_a": "good", "text_b": "bad"}, "vote": "left"})",
      R"({"context": "q", "chosen": "good", "rejected": "bad"})",
      R"({"prompt": "q", "reply": "bad", "human_rank": 2})"
      "\n"
      R"({"prompt": "q", "reply": "good", "human_rank": 1})",
      R"({"prompt": "q", "reply": "bad", "stars": 1})"
      "\n"
      R"({"prompt": "q", "reply": "good", "stars": 5})");
  Strings settings{"data.as_chat=true"};
  for (int attempt = 0;; ++attempt) {
    CAPTURE(rows, settings);
    REQUIRE(attempt < 4);
    try {
      const Loaded loaded(rows, settings);
      CHECK(loaded.marked() == good_over_bad());
      return;
    } catch (const InputError& error) {
      std::cmatch advice;
      CAPTURE(error.what());
      REQUIRE(std::regex_search(error.what(), advice, std::regex(R"(data\.\w+=\{[^}]*\})")));
      // Only the user knows which value picks which answer.
      settings.push_back(replace_all(advice.str(), "a: VALUE, b: VALUE", "a: 0, b: 1"));
    }
  }
}

TEST_CASE("every part of a row is either in its texts or named as ignored") {
  const std::vector<Strings> shapes{{"prompt", "chosen", "rejected"},
                                    {"instruction", "chosen", "rejected"},
                                    {"question", "response_a", "response_b"},
                                    {"query", "response", "rejected_response"},
                                    {"prompt", "response_0", "response_1"}};
  const Strings extras{"input",    "context",     "system",  "system_prompt", "history",
                       "question", "instruction", "output",  "completion",    "label",
                       "notes",    "answer",      "messages"};
  const WarningLog log;
  Random random(17, 0);
  for (int round = 0; round < 150; ++round) {
    const size_t shape = random.below(shapes.size());
    Json row;
    std::map<std::string, std::string> texts;
    const auto text_for = [&](const std::string& path) {
      return texts.emplace(path, fmt::format("w{}x", texts.size())).first->second;
    };
    for (const std::string& column : shapes[shape]) row[column] = text_for(column);
    if (shape == 2) row["winner"] = "b";
    if (shape == 4) row["better_response_id"] = 0;
    for (const std::string& column : extras) {
      if (row.contains(column) || random.below(4) > 0) continue;
      if (column == "history") {
        row[column] = Json::array({Json::array({text_for(column), "ok"})});
      } else if (column == "notes") {
        row[column]["inner"] = text_for(column);
      } else {
        row[column] = text_for(column);
      }
    }
    CAPTURE(row.dump());
    const Loaded loaded(row.dump(), {kIgnoreAll});
    const std::string all = loaded.marked().at(0) + loaded.marked().at(1);
    for (const auto& [path, text] : texts) {
      CAPTURE(path, all);
      CHECK((all.find(text) != std::string::npos) != loaded.counts().findings.ignored.contains(path));
    }
  }
}

TEST_CASE("ignored columns reach the log and the summary, and those that look important stop the run") {
  const std::string row =
      R"({"input": {"messages": [U(q)], "seed": 1}, "preferred_output": "a", "non_preferred_output": "b", "prompt_id": 7, "gone": null, "userVote": 1, "context": "c", "question": "q"})";
  const Loaded loaded(row, {kIgnoreAll});
  CHECK(loaded.data.summary()["train"]["ignored_columns"] ==
        Json{"context", "input.seed", "prompt_id", "question", "userVote"});
  CHECK_THAT(loaded.data.describe(), ContainsSubstring("ignored columns: context, input.seed"));
  CHECK_THAT(refusal([&] { const Loaded refused(row); }),
             ContainsSubstring(R"("userVote" would be ignored, but may be a label)") &&
                 ContainsSubstring(R"("context" would be ignored, but may be a part of the prompt)"));
}

TEST_CASE("the side columns of well-known data sets need no option") {
  const std::string row = GENERATE(
      R"({"prompt": "q", "chosen": [U(q), A(good)], "rejected": [U(q), A(bad)], "messages": [U(q), A(good)], "score_chosen": 8})",
      R"({"prompt": "q", "all_generated_responses": ["good", "bad"], "all_rm_scores": [2, 1], "chosen": "good", "rejected": "bad"})",
      R"({"prompt": "q", "generation_prompt": ["Answer this"], "chosen": "good", "rejected": "bad"})",
      R"({"conversation_a": [U(q), A(good)], "conversation_b": [U(q), A(bad)], "winner": "model_a", "moderation": {"category_scores": {"hate": 0.1}}})",
      R"({"prompt": "q", "completion": "good", "label": true, "rating": 5})"
      "\n"
      R"({"prompt": "q", "completion": "bad", "label": false, "rating": 1})");
  CHECK(Loaded(row).marked() == good_over_bad());
}

TEST_CASE("plain text has its prompt and its EOS once") {
  const Strings as_text{"data.as_chat=false"};
  CHECK(Loaded(R"({"prompt": "Say it:", "chosen": "Say it: yes<|im_end|>\n", "rejected": "Say it: no"})",
               as_text)
            .marked() == Strings{"Say it:⟦ yes>⟧", "Say it:⟦ no>⟧"});
  CHECK(Loaded(R"({"prompt": "Say it", "chosen": "[Say it] yes", "rejected": "[Say it] no"})", as_text)
            .marked()[0] == "[Say it]⟦ yes>⟧");
  CHECK(Loaded(R"({"prompt": "Hello", "chosen": "Hello you", "rejected": "Hello!"})", {"data.as_chat=true"})
            .text()[1] == "Hello you>");
}

TEST_CASE("what inspect writes as token ids reads back as the same examples") {
  const Templated model;
  const auto [algo, row] = GENERATE(table<std::string, std::string>({
      {"dpo", R"({"prompt": "q", "answers": ["a", "b", "c"], "scores": [1, 3, 1]})"},
      {"kto", R"({"prompt": "q", "chosen": "a", "rejected": "b"})"},
      {"dpo",
       R"({"prompt": [U(q)], "chosen": [A(r</think>a), {"role": "tool", "content": "t"}, A(b)], "rejected": [A(c), {"role": "tool", "content": "t"}, A(d)]})"},
  }));
  const Loaded first(row, {"objective.algo=" + algo}, model.folder);
  std::ostringstream ids;
  print_token_ids(ids, first.data, find_algorithm(parse_choice<Algo>(algo)));
  const Loaded again(ids.str(), {"objective.algo=" + algo}, model.folder);
  CHECK(again.marked() == first.marked());
  CHECK(again.data.train.back().answers.back().label == first.data.train.back().answers.back().label);
  CHECK(again.data.train[0].whole_answers().size() == first.data.train[0].whole_answers().size());
}

TEST_CASE("every example row on the data page is read") {
  const Templated model;
  std::istringstream page(contents("docs/shapes.md"));
  int rows = 0;
  for (std::string line; std::getline(page, line);) {
    if (!line.starts_with("{\"")) continue;
    CAPTURE(line);
    const Loaded loaded(line, sft_on_best(), model.folder);
    CHECK(loaded.counts().findings.ignored.size() <= 1);
    ++rows;
  }
  CHECK(rows >= 20);
}

TEST_CASE("naming columns does not make a row another tool's, and an unscored answer is left out") {
  const WarningLog log;
  const Strings expected{"q⟦ good>⟧", "q⟦ bad>⟧"};
  CHECK(Loaded(R"({"prompt": "q", "reply": " bad", "stars": 1})"
               "\n"
               R"({"prompt": "q", "reply": " so", "stars": "n/a"})"
               "\n"
               R"({"prompt": "q", "reply": " good", "stars": 5})",
               {"data.columns={completion: reply, score: stars}", "data.as_chat=false"})
            .marked() == expected);
  CHECK(Loaded(R"({"prompt": "q", "texts": [" bad", " good"], "stars": [1, 5]})",
               {"data.columns={answers: texts, scores: stars}", "data.as_chat=false"})
            .marked() == expected);
}

TEST_CASE("a nested label is named by its path, and so are calls beside an answer") {
  const std::string row =
      R"({"prompt": [U(q)], "completion": "a", "tool_calls": [{"name": "f"}], "feedback": {"stars": 1}, "label": ""})";
  CHECK_THAT(refusal([&] { const Loaded loaded(row, {"objective.algo=sft"}); }),
             ContainsSubstring(R"("tool_calls" would be ignored, but may be a part of an answer)") &&
                 ContainsSubstring(R"(data.ignore_columns=["feedback.stars","tool_calls"])"));
}

}  // namespace
}  // namespace prefopt::test
