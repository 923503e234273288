// Choosing rows: filters, weights, copies, splits, edits and raters.

#include <set>

#include "data/batch/sampler.h"
#include "data/dataset/duplicates.h"
#include "support/loaded.h"

namespace prefopt::test {
namespace {

using RowNumbers = std::vector<int64_t>;

std::string lines_of(const std::vector<Json>& rows) {
  std::string text;
  for (const Json& row : rows) text += row.dump() + "\n";
  return text;
}

/// A pair with a prompt of its own, and more columns.
Json numbered_pair(int number, const Json& more = Json::object()) {
  Json row{{"prompt", fmt::format("Question {}?", number)}, {"chosen", "Yes."}, {"rejected", "No."}};
  row.update(more);
  return row;
}

RowNumbers numbers_of(std::span<const Example> examples) {
  RowNumbers numbers;
  for (const Example& example : examples) numbers.push_back(example.row);
  return numbers;
}

TEST_CASE("data.where keeps the rows that meet every condition") {
  const std::string rows = lines_of({
      numbered_pair(1,
                    {{"lang", "EN"}, {"stars", 5}, {"time", "2026-12-07T23:59:00Z"}, {"tags", {"a", "b"}}}),
      numbered_pair(2,
                    {{"lang", "de"}, {"stars", 4.0}, {"time", "2026-12-08 00:01"}, {"meta", {{"ok", true}}}}),
      numbered_pair(
          3, {{"lang", nullptr}, {"stars", "3,5"}, {"time", "2026-12-09"}, {"tags", Json::array({"c"})}}),
      numbered_pair(4, {{"lang", "fr"}}),
  });
  const auto kept = [&](const std::string& where) {
    return numbers_of(Loaded(rows, {"data.where=" + where}).data.train);
  };
  CHECK(kept("{lang: en}") == RowNumbers{1});
  CHECK(kept("{lang: [de, null]}") == RowNumbers{2, 3});
  CHECK(kept("{lang: {not: [en, fr]}}") == RowNumbers{2, 3});
  CHECK(kept("{stars: 4}") == RowNumbers{2});
  CHECK(kept("{stars: {at_least: 3.5, at_most: 4}}") == RowNumbers{2, 3});
  CHECK(kept("{time: {at_most: 2026-12-08}}") == RowNumbers{1, 2});
  CHECK(kept("{time: {at_least: 2026-12-08T00:02}}") == RowNumbers{3});
  CHECK(kept("{tags: b}") == RowNumbers{1});
  CHECK(kept("{time: {not: 2026-12-07}}") == RowNumbers{2, 3, 4});
  CHECK(kept("{meta.ok: true}") == RowNumbers{2});
  CHECK(kept("{lang: [en, de], stars: {at_most: 4}}") == RowNumbers{2});

  for (const auto& [where, cause] : std::vector<std::pair<std::string, std::string>>{
           {"{language: en}", "which no row has (found: prompt, chosen, rejected, lang"},
           {"{lang: es}", "keeps none of its rows (\"lang\" has EN, de, fr)"},
           {"{lang: {at_least: 3}}", ":1: column \"lang\": found \"EN\""},
           {"{stars: {above: 3}}", "no condition \"above\""},
           {"{stars: {at_least: 5, at_most: 1}}", "no row could pass"},
           {"{stars: {at_least: many}}", "must be a number"},
           {"{time: {at_most: 2026-13-07}}", "or a date"},
           {"{lang: []}", "the list is empty"}})
    CHECK_THAT(refusal([&] { kept(where); }), ContainsSubstring(cause));
}

TEST_CASE("rows that a split column holds out are not trained on by accident") {
  const Scratch scratch;
  const std::string path = scratch.write(
      "log.jsonl", lines_of({numbered_pair(1, {{"split", "train"}}), numbered_pair(2, {{"split", "test"}})}));
  CHECK_THAT(refusal([&] { load_tiny({"data.train=" + path}); }), ContainsSubstring("where: {split: train}"));
  const auto source = [&](const char* side) {
    return Json{{"path", path}, {"where", {{"split", side}}}}.dump();
  };
  const Dataset data = load_tiny({"data.train=" + source("train"), "data.eval=" + source("test")});
  CHECK(numbers_of(data.train) == RowNumbers{1});
  CHECK(numbers_of(data.eval) == RowNumbers{2});
}

TEST_CASE("an epoch takes a source as often as its weight says, and goes round its rows") {
  const Scratch scratch;
  Json sources;
  for (int first = 0; const double weight : {3.0, 0.5, 1.0}) {
    std::vector<Json> rows;
    while (rows.size() < 6) rows.push_back(numbered_pair(++first));
    sources.push_back(
        {{"path", scratch.write(fmt::format("{}.jsonl", first), lines_of(rows))}, {"weight", weight}});
  }
  Dataset data = load_tiny({"data.train=" + sources.dump()});
  REQUIRE(data.rows_in_epoch() == 27);
  EpochSampler sampler(data.train, 9, true, 1);
  std::map<int64_t, int> uses;
  for (int64_t step = 1; step <= 6; ++step) {
    for (const Example* example : sampler.step(step)) ++uses[example->row];
  }
  for (int64_t row = 1; row <= 18; ++row) CHECK(uses[row] == (row <= 6 ? 6 : row <= 12 ? 1 : 2));
  std::set<const Example*> scored;
  for (const Batch& batch : sampler.first_uses(0, 6)) scored.insert(batch.begin(), batch.end());
  CHECK(scored.size() == 18);
}

TEST_CASE("copies and contradictions are counted, and dropped on request") {
  const Json reversed{{"chosen", "No."}, {"rejected", "Yes."}};
  const std::string rows =
      lines_of({numbered_pair(1), numbered_pair(2), numbered_pair(1), numbered_pair(2, reversed),
                numbered_pair(3), numbered_pair(3, {{"rejected", "Never."}}), numbered_pair(1)});
  for (const std::string algo : {"objective.algo=dpo", "objective.algo=kto"}) {
    const Loaded counted(rows, {algo});
    CHECK(counted.counts().kept() == 7);
    CHECK(counted.counts().rows_with(Note::copy) == RowNumbers{3, 7});
    CHECK(counted.counts().rows_with(Note::contradiction) == RowNumbers{2, 4});
  }
  const Loaded dropped(rows, {"data.deduplicate=true"});
  CHECK(numbers_of(dropped.data.train) == RowNumbers{1, 5, 6});
  CHECK(dropped.data.train_report.parts[0].kept == 3);
}

TEST_CASE("near-copies are rows with a small change, and not rows that only share a prompt") {
  std::vector<Json> rows = json_lines(contents(kOwnRows));
  Json changed = rows[10], shouted = rows[20], other = rows[30];
  changed["rejected"][0]["content"] = changed["rejected"][0]["content"].get<std::string>() + " Bye";
  shouted["prompt"][0]["content"] = to_upper(shouted["prompt"][0]["content"].get<std::string>());
  other["rejected"] = rows[31]["rejected"];
  rows.insert(rows.end(), {changed, shouted, other, rows[40]});
  const Loaded loaded(lines_of(rows));
  std::map<int64_t, int64_t> found;
  for (const auto& [row, original] : find_near_copies(loaded.data, 2)) found[row] = original;
  CHECK(found == std::map<int64_t, int64_t>{{113, 11}, {114, 21}});
}

TEST_CASE("data.split_by keeps each value on one side") {
  std::vector<Json> rows;
  for (int number = 0; number < 60; ++number)
    rows.push_back(numbered_pair(
        number, {{"user", number % 2 == 0 ? Json(number % 10) : Json(fmt::format("{}.0", number % 10))}}));
  const Loaded loaded(lines_of(rows), {"data.eval_fraction=0.2", "data.split_by=user"});
  REQUIRE(loaded.data.eval.size() == 12);
  for (const Example& held : loaded.data.eval)
    CHECK(std::ranges::none_of(loaded.data.train,
                               [&](const Example& trained) { return trained.row % 10 == held.row % 10; }));
  CHECK_THAT(refusal([&] { Loaded(lines_of(rows), {"data.eval_fraction=0.2", "data.split_by=person"}); }),
             ContainsSubstring("which no row has"));
  CHECK_THAT(refusal([&] { Loaded(lines_of(rows), {"data.split_by=user"}); }),
             ContainsSubstring("without data.eval_fraction"));
}

TEST_CASE("an edit is a pair with the user's version chosen") {
  const Strings pair = Loaded(R"({"prompt": "2+2?", "chosen": "4.", "rejected": "5."})").text();
  CHECK(Loaded(R"({"prompt": "2+2?", "response": "5.", "edited_response": "4.", "feedback": "up"})").text() ==
        pair);
  CHECK(Loaded(R"({"messages": [U(2+2?), A(5.)], "edit": "4."})").text() == pair);
  CHECK(Loaded(R"({"q": "2+2?", "reply": "5.", "fixed": "4."})",
               {"data.columns={prompt: q, completion: reply, edit: fixed}"})
            .text() == pair);
  for (const std::string edit : {"\"\"", "null", "true", "\"false\"", "\" 5.\"", "\"N/A\"", "\"None\""}) {
    const Loaded loaded(R"({"prompt": "2+2?", "response": "5.", "label": false, "edited": )" + edit + "}",
                        {"objective.algo=kto"});
    REQUIRE(loaded.data.train.size() == 1);
    CHECK(loaded.data.train[0].answers[0].label == 0);
  }
}

Json vote_on(int prompt, const char* first, const char* second, const char* winner, const char* user = "u") {
  return {{"prompt", fmt::format("Question {}?", prompt)},
          {"response_a", first},
          {"response_b", second},
          {"winner", winner},
          {"user", user}};
}

TEST_CASE("several raters' votes become one pair, weighed by the majority's lead") {
  const Loaded loaded(lines_of(
      {vote_on(1, "x", "y", "b"), vote_on(1, "y", "x", "b"), vote_on(1, "x", "y", "a"),  // x, by two to one
       vote_on(2, "x", "y", "a"), vote_on(2, "x", "y", "b"),                             // a tie
       vote_on(3, "x", "y", "tie"), vote_on(3, "x", "y", "b"), vote_on(4, "x", "y", "a"),
       vote_on(4, "y", "x", "b"), vote_on(4, "x", "z", "a")}));
  const std::vector<Example>& kept = loaded.data.train;
  REQUIRE(numbers_of(kept) == RowNumbers{2, 7, 8, 10});
  CHECK(loaded.text()[1].starts_with("x"));
  CHECK(std::vector{kept[0].facts.weight, kept[1].facts.weight, kept[2].facts.weight} ==
        std::vector{1 / 3.0, 0.5, 1.0});
  CHECK(loaded.counts().dropped.at(Drop::pooled) == RowNumbers{1, 3, 9});
  CHECK(loaded.counts().dropped.at(Drop::tie) == RowNumbers{4, 5, 6});
}

TEST_CASE(
    "raters who are not pooled keep their majority under data.deduplicate, and a heavy user stays in "
    "training") {
  std::vector<Json> rows;
  for (int prompt = 0; prompt < 30; ++prompt) {
    rows.push_back(vote_on(prompt, "x", "y", "a", prompt < 3 ? "light" : "heavy"));
    if (prompt == 5)
      rows.insert(rows.end(), {vote_on(5, "x", "y", "b", "v"), vote_on(5, "x", "y", "a", "w")});
  }
  for (const std::string seed : {"1", "2", "3", "4"}) {
    const Loaded loaded(lines_of(rows), {"data.eval_fraction=0.1", "data.split_by=user",
                                         "data.deduplicate=true", "training.seed=" + seed});
    CHECK(numbers_of(loaded.data.eval) == RowNumbers{1, 2, 3});
    CHECK(loaded.counts().dropped.at(Drop::contradiction) == RowNumbers{7});
    CHECK(loaded.counts().dropped.at(Drop::copy) == RowNumbers{8});
  }
}

TEST_CASE("several ratings of one answer become their mean") {
  std::vector<Json> rows;
  for (const auto& [answer, score] : {std::pair{"x", 5}, {"y", 4}, {"x", 1}, {"y", 3}})
    rows.push_back({{"prompt", "Which?"}, {"completion", answer}, {"score", score}});
  const Loaded loaded(lines_of(rows));
  const std::vector<Answer>& answers = loaded.data.train.at(0).answers;
  REQUIRE(answers.size() == 2);
  CHECK(loaded.text()[1].starts_with("y"));
  CHECK(std::pair(answers[0].label, answers[1].label) == std::pair(3.5, 3.0));
}

TEST_CASE("in a private run, one unit's rows never decide whether another's are kept") {
  const std::vector<Json> own{vote_on(1, "x", "y", "a"), numbered_pair(2, {{"user", "u"}}),
                              numbered_pair(2, {{"user", "u"}})};
  std::vector<Json> both = own;
  both.insert(both.begin(), {vote_on(1, "x", "y", "b", "v"),
                             numbered_pair(2, {{"user", "v"}, {"chosen", "No."}, {"rejected", "Yes."}})});
  const Strings by_user{"privacy.dp_enabled=true", "privacy.unit_column=user", "data.deduplicate=true"};
  CHECK(numbers_of(Loaded(lines_of(own), by_user).data.train) == RowNumbers{1, 2});
  CHECK(numbers_of(Loaded(lines_of(both), by_user).data.train) == RowNumbers{1, 2, 3, 4});
  CHECK(Loaded(lines_of(both), {"privacy.dp_enabled=true", "data.ignore_columns=[user]"}).data.train.size() ==
        5);
  CHECK_THAT(refusal([&] { Loaded(lines_of(both), {"privacy.dp_enabled=true", "data.deduplicate=true"}); }),
             ContainsSubstring("privacy.unit_column"));
  CHECK_THAT(refusal([&] { load_tiny({"privacy.dp_enabled=true", "data.train={path: x, weight: 2}"}); }),
             ContainsSubstring("`weight`"));
}

}  // namespace
}  // namespace prefopt::test
