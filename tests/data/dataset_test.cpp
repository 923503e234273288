#include "data/dataset/dataset.h"

#include <set>

#include "support/loaded.h"

namespace prefopt::test {
namespace {

constexpr const char* kAsText = "data.as_chat=false";
constexpr const char* kGoodRow = R"({"prompt": "Q", "chosen": " a", "rejected": " b"})"
                                 "\n";

TEST_CASE("the project's rows have the ids that transformers gives") {
  const Loaded loaded(contents(kOwnRows));
  const auto expected = json_lines(contents("tests/fixtures/row-ids.jsonl"));
  for (size_t row = 0; row < expected.size(); ++row) {
    CHECK(tokens_of(loaded.data.train[row].prompt) == expected[row]["prompt_ids"].get<Tokens>());
    CHECK(tokens_of(loaded.data.train[row].answers[0]) == expected[row]["chosen_ids"].get<Tokens>());
    CHECK(tokens_of(loaded.data.train[row].answers[1]) == expected[row]["rejected_ids"].get<Tokens>());
  }
}

TEST_CASE("every shape of one conversation gives the same text") {
  const std::string row = GENERATE(
      R"({"prompt": [S(s), U(q)], "chosen": [A(yes)], "rejected": [A(no)]})",
      R"({"chosen": [S(s), U(q), A(yes)], "rejected": [S(s), U(q), A(no)]})",
      R"({"prompt": "q", "chosen": [S(s), U(q), A(yes)], "rejected": [S(s), U(q), A(no)], "score": NaN})",
      R"({"prompt": [{"content": "s", "role": "system"}, U(q)], "chosen": [S(s), U(q), A(yes)], "rejected": [S(s), U(q), A(no)]})",
      R"({"prompt": [S(s), {"role": "user", "content": [{"type": "text", "text": "q"}]}], "chosen": "yes", "rejected": A(no)})",
      R"({"prompt": [S(s), U(q)], "chosen": [U(q), A(yes)], "rejected": [U(q), A(no)]})",
      R"({"prompt": [S(s), {"role": "human", "content": "q"}], "chosen": "[{\"content\": \"yes\", \"role\": \"gpt\"}]", "rejected": "no<|im_end|>"})",
      R"({"System": "s", " Question ": "q", "CHOSEN": "yes", "rejected": "no"})",
      R"({"system": "s", "conversations": [{"from": "human", "value": "q"}], "chosen": {"from": "gpt", "value": "yes"}, "rejected": "no"})");
  CHECK(Loaded(row).text() == Strings{"<system\ns><user\nq><assistant\n", "yes>", "no>"});
}

TEST_CASE("columns can be named") {
  const std::string row = R"({"q": "Is it", "a": "Is it so", "b": "Is it not"})";
  CHECK(Loaded(row, {"data.columns=[a, b]"}).text() == Strings{"Is it", " so>", " not>"});
  const std::string both = R"({"q": "Is it", "a": "Is it so", "b": "Is it not", "prompt": "other"})";
  CHECK(Loaded(both, {kAsText, "data.columns={chosen: b, rejected: a}"}).text()[1] == "Is it not>");
  CHECK(Loaded(both, {kAsText, "data.columns=[q, a, b]", "data.ignore_columns=[prompt]"}).text()[0] ==
        "Is it");
}

TEST_CASE("the prompt of two whole texts is their common start") {
  const auto [chosen, rejected, prompt] = GENERATE(table<std::string, std::string, std::string>({
      {"The sky is blue", "The sky is black", "The sky is"},
      {"\n\nHuman: a\n\nAssistant: b\n\nHuman: c\n\nAssistant: I do",
       "\n\nHuman: a\n\nAssistant: b\n\nHuman: c\n\nAssistant: I will",
       "\n\nHuman: a\n\nAssistant: b\n\nHuman: c\n\nAssistant:"},
      {"one two", "one two three", "one"},
      {"天空是蓝色", "天空是蓬松", "天空是"},
  }));
  CHECK(Loaded(Json{{"chosen", chosen}, {"rejected", rejected}}.dump(), {kAsText}).text() ==
        Strings{prompt, chosen.substr(prompt.size()) + ">", rejected.substr(prompt.size()) + ">"});
}

TEST_CASE("text has one BOS and one EOS, and an empty answer is valid") {
  CHECK(Loaded(R"({"prompt": "<s>Q", "chosen": " a</s></s>", "rejected": ""})", {},
               "tests/fixtures/tokenizers/split")
            .text() == Strings{"<s>Q", " a</s>", "</s>"});
  CHECK(Loaded(kGoodRow, {}, "tests/fixtures/tokenizers/split").text()[0] == "<s>Q");
}

TEST_CASE("a token that spans the boundary belongs to the answer") {
  CHECK(Loaded(R"({"prompt": "It is ", "chosen": "the end", "rejected": "a start"})", {kAsText}).text() ==
        Strings{"It is", " the end>", " a start>"});
}

TEST_CASE("SFT takes conversations, completions and chosen answers") {
  const std::string row =
      GENERATE(R"({"messages": [U(q), A(yes)]})", R"({"prompt": [U(q)], "completion": [A(yes)]})",
               R"({"chosen": [U(q), A(yes)], "rejected": [U(q), A(no)]})");
  CHECK(Loaded(row, {"objective.algo=sft"}).text() == Strings{"<user\nq><assistant\n", "yes>"});
}

constexpr const char* kWithSystem =
    R"({"prompt": [S(Be brief.), U(Hi), A(Hello), U(Why? )], "chosen": [A(So.)], "rejected": [A(No.)]})";

TEST_CASE("a user's text stays in the prompt when a template moves the system message") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  scratch.write("model/chat_template.jinja",
                "{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content if loop.last "
                "}}{{ m.content|trim }}]"
                "{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}");
  CHECK(Loaded(kWithSystem, {}, model).text() == Strings{"[Hi]Hello>[Be brief.Why?]", "So.>", "No.>"});
}

TEST_CASE("a user's text stays in the prompt under Mistral's template", "[data]") {
  const std::string mistral = test_data("tokenizers/mistral7b");
  CHECK(Loaded(kWithSystem, {}, mistral).text() ==
        Strings{"<s>[INST] Hi[/INST] Hello</s>[INST] Be brief.\n\nWhy? [/INST]", " So.</s>", " No.</s>"});
}

TEST_CASE("a generation prompt that a finished turn lacks is left out") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  scratch.write("model/chat_template.jinja",
                "{% for m in messages %}{{ bos_token + m.content }}{% endfor %}{{ bos_token + '#think' if "
                "add_generation_prompt }}");
  CHECK(Loaded(R"({"prompt": [U(q)], "chosen": "yes", "rejected": "no"})", {}, model).text() ==
        Strings{"<q<", "yes", "no"});
}

TEST_CASE("rows that cannot teach are dropped and counted") {
  const Loaded loaded(R"({"prompt": "", "chosen": "a", "rejected": "b"}

      {"prompt": "Q", "chosen": " a", "rejected": " a"}
      {"prompt_ids": [5], "chosen_ids": [], "rejected_ids": [6]}
      {"prompt_ids": [5], "chosen_ids": [6, 6, 6, 7], "rejected_ids": [6, 6, 6, 8]}
      {"chosen": [U(q), A(a), U(r), A(c)], "rejected": [U(q), A(b), U(r), A(d)]}
      not JSON
      {"prompt_ids": [5, 6, 7], "chosen_ids": [6, 6, 6], "rejected_ids": [7]})",
                      {kAsText, "data.max_length=4", "data.on_bad_row=skip"});
  const Counts& counts = loaded.data.train_report.counts;
  CHECK(counts.dropped == std::map<Drop, std::vector<int64_t>>{{Drop::no_prompt, {1}},
                                                               {Drop::identical_answers, {2}},
                                                               {Drop::no_answer, {3}},
                                                               {Drop::identical_after_cut, {4}},
                                                               {Drop::user_turn_in_answer, {5}},
                                                               {Drop::malformed, {6}}});
  CHECK(counts.rows_with(Note::prompt_cut) == std::vector<int64_t>{7});
  CHECK(counts.rows_with(Note::answer_cut) == std::vector<int64_t>{7});
  REQUIRE(loaded.data.train.size() == 1);
  CHECK(loaded.data.train[0].row == 7);
}

TEST_CASE("a malformed row stops the run with its file, line and cause") {
  const auto [row, message] = GENERATE(table<std::string, std::string>({
      {R"({"prompt": "Q", "better": "a", "worse": "b"})",
       R"(no column "chosen" (found: prompt, better, worse); name yours in data.columns)"},
      {R"({"query": "Q", "chosen": "It is a", "rejected": "It is b"})",
       R"(no column "prompt" (found: query, chosen, rejected); name it)"},
      {R"({"chosen": "It is a", "rejected": "It is b"})", R"(no column "prompt", which other rows have)"},
      {R"({"prompt": {"0": "Q"}, "chosen": {"0": "a"}, "rejected": {"0": "b"}})",
       R"(column "chosen": found many texts)"},
      {R"({"data": [{"chosen": "a"}]})", R"(the rows are inside "data")"},
      {R"({"prompt": "Q", "chosen": null, "rejected": "b"})", R"(column "chosen": found null)"},
      {R"({"prompt": "Q", "chosen": [], "rejected": "b"})", "an answer is an empty list"},
      {R"({"prompt": [{"role": "user"}], "chosen": "a", "rejected": "b"})",
       R"(column "prompt": message 1: the content is null)"},
      {R"({"prompt": ["Q"], "chosen": "a", "rejected": "b"})", R"(column "prompt": message 1: expected)"},
      {R"({"chosen": "a", "rejected": [A(b)]})", "one answer is text"},
      {R"({"prompt_ids": [4294967297], "chosen_ids": [1], "rejected_ids": [2]})",
       "the token id 4294967297 is outside"},
      {R"({"prompt": "Q", "chosen": "a")", "not valid JSON"},
      {R"({"prompt": "\ud800", "chosen": "a", "rejected": "b"})", "not valid JSON"},
      {"\"caf\xE9\"", "not valid UTF-8"},
      {"3", "found a JSON number"},
  }));
  CHECK_THAT(refusal([&] { const Loaded loaded(std::string(kGoodRow) + "\n" + row); }),
             ContainsSubstring("rows.jsonl:3: " + message));
}

TEST_CASE("data that gives nothing to train on is refused") {
  const auto load = [](auto... arguments) { return refusal([&] { const Loaded loaded(arguments...); }); };
  CHECK_THAT(load("\n"), ContainsSubstring("has no rows"));
  CHECK_THAT(load(R"({"chosen": "a", "rejected": "b"})"),
             ContainsSubstring("nothing is left") && ContainsSubstring("data.columns"));
  CHECK_THAT(load(kGoodRow, Strings{}, kTinyModel, 10),
             ContainsSubstring("outside the model's vocabulary of 10"));
  CHECK_THAT(load(kGoodRow, Strings{kAsText, "model.chat_template=any"}),
             ContainsSubstring("model.chat_template has no effect"));
  CHECK_THAT(load(std::string(kGoodRow) + kWithSystem, Strings{"data.on_bad_row=skip"},
                  "tests/fixtures/tokenizers/split"),
             ContainsSubstring("has no chat template"));
}

TEST_CASE("a prompt is never lost in silence") {
  const auto load = [](auto... arguments) { return refusal([&] { const Loaded loaded(arguments...); }); };
  const char* with_bos = "tests/fixtures/tokenizers/split";
  CHECK_THAT(load(R"({"query": "Q", "chosen": "a", "rejected": "b"})", Strings{}, with_bos),
             ContainsSubstring(R"(no column "prompt" (found: query, chosen, rejected))"));
  CHECK_THAT(load(R"({"q": "Q", "a": "b"})", Strings{"objective.algo=sft", "data.columns=[q, a]"}, with_bos),
             ContainsSubstring("{prompt: q, chosen: a"));
  CHECK_THAT(load(R"({"system": "s", "chosen": "Q a", "rejected": "Q b"})"),
             ContainsSubstring("a system column needs"));
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  scratch.write(
      "model/chat_template.jinja",
      "#{% for m in messages if m.role in ['user', 'assistant'] %}{{ m.content|upper }};{% endfor %}");
  CHECK_THAT(load(R"({"prompt": [{"role": "customer", "content": "q"}], "chosen": "a", "rejected": "b"})",
                  Strings{}, model),
             ContainsSubstring(R"(whose role is "customer")"));
  CHECK(Loaded(R"({"prompt": [U(q)], "chosen": "a", "rejected": "b"})", {}, model).text() ==
        Strings{"#Q;", "A;", "B;"});
}

TEST_CASE("a transcript's prompt is used once, and its human turns are never scored") {
  const Loaded loaded(R"({"chosen": "Q\n\nAssistant: a\n\nHuman: more", "rejected": "Q\n\nAssistant: b"}
      {"prompt": "Q\n\nAssistant:", "chosen": "Q\n\nAssistant: a", "rejected": "Q\n\nAssistant: b"})",
                      {kAsText});
  CHECK(loaded.data.train_report.counts.dropped.at(Drop::user_turn_in_answer) == std::vector<int64_t>{1});
  CHECK(loaded.text() == Strings{"Q\n\nAssistant:", " a>", " b>"});
}

TEST_CASE("an evaluation fraction shares no prompt with training") {
  std::string rows;
  for (int row = 0; row < 200; ++row)
    rows +=
        Json{{"prompt", fmt::format("Q{}:", row % 50)}, {"chosen", row}, {"rejected", " no"}}.dump() + "\n";
  const auto held_out = [&](const std::string& seed) {
    const Loaded loaded(rows, {"data.eval_fraction=0.2", "training.seed=" + seed});
    CHECK(loaded.data.eval.size() == 40);
    CHECK(loaded.data.train.size() == 160);
    std::set<Tokens> prompts;
    for (const Example& example : loaded.data.eval) prompts.insert(tokens_of(example.prompt));
    CHECK(std::ranges::none_of(loaded.data.train, [&](const Example& example) {
      return prompts.contains(tokens_of(example.prompt));
    }));
    return prompts;
  };
  CHECK(held_out("1") == held_out("1"));
  CHECK(held_out("1") != held_out("2"));
}

TEST_CASE("as_chat turns prompts and transcripts into messages") {
  const std::string row = GENERATE(
      R"({"chosen": "s\n\nHuman: q\n\nAssistant: a\n\nAssistant: b\n\nHuman: r\n\nAssistant: yes", "rejected": "s\n\nHuman: q\n\nAssistant: a\n\nAssistant: b\n\nHuman: r\n\nAssistant: no"})",
      R"({"system": "s", "prompt": "Human: q\n\nAssistant: a\n\nb\n\nHuman: r\n\nAssistant:", "chosen": " yes", "rejected": " no"})");
  CHECK(Loaded(row, {"data.as_chat=true"}).text() ==
        Strings{"<system\ns><user\nq><assistant\na\n\nb><user\nr><assistant\n", "yes>", "no>"});
  const Loaded plain(R"({"prompt": "q", "chosen": "yes", "rejected": "no"})", {"data.as_chat=true"});
  CHECK(plain.text() == Strings{"<user\nq><assistant\n", "yes>", "no>"});
  CHECK(
      Loaded(
          R"({"prompt": "q", "chosen": "\n\nHuman: q\n\nAssistant: yes", "rejected": "\n\nHuman: q\n\nAssistant: no"})",
          {"data.as_chat=true"})
          .text() == plain.text());
  CHECK_THAT(refusal([] {
               const Loaded twice(R"({"prompt": "<|im_start|>q<|im_end|>", "chosen": "a", "rejected": "b"})",
                                  {"data.as_chat=true"});
             }),
             ContainsSubstring("a chat template already"));
  CHECK_THAT(plain.data.describe(), ContainsSubstring("text as chat"));
  CHECK_THAT(refusal([] {
               const Loaded whole(R"({"chosen": "It is so", "rejected": "It is not"})",
                                  {"data.as_chat=true"});
             }),
             ContainsSubstring("data.as_chat needs a prompt column"));
}

TEST_CASE("evaluation prompts that are trained on are left out, and counted") {
  const Scratch scratch;
  const std::string eval = scratch.write("eval.jsonl", R"({"prompt": "new", "chosen": " c", "rejected": " d"}
      {"prompt": "q", "chosen": "other", "rejected": "answers"})");
  const Loaded loaded(R"({"chosen": [U(q), A(a)], "rejected": [U(q), A(b)]})", {"data.eval=" + eval});
  REQUIRE(loaded.data.eval.size() == 1);
  CHECK(loaded.data.eval[0].row == 1);
  CHECK(loaded.data.summary()["eval_left_out"] == 1);
}

TEST_CASE("an answer that starts the other keeps its own end, whatever the padding token") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  scratch.write("model/tokenizer_config.json",
                GENERATE(R"({"eos_token": "<|im_end|>"})",
                         R"({"eos_token": "<|im_end|>", "pad_token": "<|im_end|>"})"));
  CHECK(Loaded(R"({"prompt": "It", "chosen": " is", "rejected": " is so"})", {kAsText}, model).text() ==
        Strings{"It", " is>", " is so>"});
}

}  // namespace
}  // namespace prefopt::test
