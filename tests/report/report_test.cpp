#include <regex>

#include "base/console/terminal.h"
#include "base/text/unicode.h"
#include "config/options/config_file.h"
#include "report/findings/ranking.h"
#include "report/findings/warnings.h"
#include "report/metrics/answer_metrics.h"
#include "report/pages/chart.h"
#include "report/pages/model_card.h"
#include "report/pages/page.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

/// A healthy run, with changes to its last evaluation and its summary.
RunRecord run_with(const Json& evaluation, const Json& changes = Json::object()) {
  Json last =
      parse_json(R"({"step": 9, "eval_loss": 0.6, "eval_logps/chosen": -110, "eval_rewards/accuracies": 0.7,
      "eval_rewards/accuracies_low": 0.6, "eval_rewards/accuracies_high": 0.8, "eval_baseline/longer": 0.45,
      "eval_baseline/shorter": 0.55, "eval_data/chosen_longer": 45, "eval_data/chosen_shorter": 55,
      "eval_rewards/accuracies_chosen_longer": 0.6, "eval_rewards/accuracies_chosen_shorter": 0.8})");
  last.update(evaluation);
  Json summary = parse_json(
      R"({"data": {"train": {"rows": 200, "kept": 100, "answers_cut": 5, "dropped": {"not_sampled": 95}}}})");
  summary.merge_patch(changes);
  const Scratch scratch;
  scratch.write("metrics.jsonl", R"({"step": 0, "eval_loss": 0.69, "eval_logps/chosen": -100})"
                                 "\n"
                                 R"({"step": 5, "eval_loss": 0.62})"
                                 "\n" +
                                     last.dump() + "\n");
  return {scratch.path(), load_config(kTinyConfig), summary};
}

TEST_CASE("each known way of going wrong gets its one warning, and a healthy run none") {
  CHECK(find_warnings(run_with(Json::object())).empty());
  const auto [evaluation, summary, words] = GENERATE(table<std::string, std::string, std::string>({
      {R"({"eval_logps/chosen": -160})", "{}", "collapsing, from -100 to -160"},
      {R"({"eval_loss": 0.66})", "{}", "rising, from 0.62 at step 5 to 0.66 at step 9"},
      {R"({"eval_loss": null})", "{}", "not finite"},
      {R"({"eval_rewards/accuracies_chosen_longer": 0.2})", "{}", "learnt only length"},
      {R"({"eval_baseline/longer": 0.95})", "{}", "picking the longer answer is right on 95.0%"},
      {R"({"eval_baseline/shorter": 0.75})", "{}", "no better than always picking the shorter"},
      {R"({"eval_rewards/accuracies_low": 0.49})", "{}", "not clearly above chance"},
      {"{}", R"({"data": {"train": {"answers_cut": 30}}})", "Many answers are cut: 30.0%"},
      {"{}", R"({"data": {"train": {"dropped": {"not_sampled": 0}}}})",
       "50.0% of the training rows were dropped"},
      {"{}", R"({"data": {"eval_prompts_in_train": 3}})", "3 held-out rows"},
      {"{}", R"({"skipped_steps": 2})", "2 steps were skipped"},
  }));
  const RunRecord run = run_with(parse_json(evaluation), parse_json(summary));
  REQUIRE(find_warnings(run).size() == 1);
  CHECK_THAT(find_warnings(run)[0], ContainsSubstring(words));
  CHECK_THAT(report_page({&run, 1}), ContainsSubstring(words));
  CHECK_THAT(model_card(run), ContainsSubstring(words));
}

TEST_CASE("a collapse shows without held-out rows too") {
  const Scratch scratch;
  scratch.write("metrics.jsonl", R"({"step": 1, "logps/chosen": -300, "rewards/chosen": -20})");
  const RunRecord run(scratch.path(), load_config(kTinyConfig), Json::object());
  CHECK_THAT(find_warnings(run).at(0), ContainsSubstring("from -100 to -300"));
}

TEST_CASE("the ties before the first update are not drawn as an accuracy of 0") {
  const Scratch scratch;
  scratch.write("metrics.jsonl", R"({"step": 1, "rewards/accuracies": 0}
{"step": 2, "rewards/accuracies": 0}
{"step": 3, "rewards/accuracies": 0.5})");
  const RunRecord run(scratch.path(), load_config(kTinyConfig), Json::object());
  // Only a line of one point has a dot.
  CHECK_THAT(report_page({&run, 1}), ContainsSubstring("<title>step 3: 0.5</title>"));
}

TEST_CASE("users' text stays text in a page and a card") {
  const std::string hostile = "</td><script>a()</script>\"'`\n# &\x1b\xff";
  std::vector runs{run_with(Json::object(), {{"logged_warnings", {hostile}}})};
  runs[0].name = runs[0].config.model.path = hostile;
  runs[0].summary.samples = {{hostile, hostile, hostile}};
  CHECK_THAT(model_card(runs[0]), ContainsSubstring("`` </td><script>a()</script>\"'`\\n# &\\x1b\\xff ``") &&
                                      !ContainsSubstring("\n# &"));
  if (GENERATE(false, true)) runs.push_back(run_with(Json::object()));
  const std::string page = report_page(runs);
  CHECK_THAT(page, ContainsSubstring("&lt;script&gt;a()") && !ContainsSubstring("<script") &&
                       !ContainsSubstring("\x1b") && !ContainsSubstring("://"));
  CHECK(is_utf8(page));
}

TEST_CASE("a chart of any values is small and has only finite coordinates") {
  const auto [count, first, factor] = GENERATE(table<int, double, double>({{1, 0, 1},
                                                                           {1, -3, 1},
                                                                           {50, 0.693, 1},
                                                                           {400, 1e-300, 30},
                                                                           {9, -1e38, -1},
                                                                           {9, 1, 1 + 1e-15},
                                                                           {100'000, 2, 0.9999}}));
  Series points;
  for (int step = 0; step < count; ++step) points.push_back({1.0 * step, first * std::pow(factor, step)});
  const std::string svg = Chart{.title = "t", .lines = {{points, "red", Chart::Line::Style::dotted}}}.svg();
  CHECK_THAT(svg, ContainsSubstring("<polyline") && !ContainsSubstring("nan") && !ContainsSubstring("inf"));
  CHECK(svg.size() < 8000);
}

TEST_CASE("two texts stand side by side, whatever the width of their characters") {
  CHECK(side_by_side("one two three\n你好世界你好", "abcdefghijk\x1b", 8) ==
        "one two  │ abcdefgh\n"
        "three    │ ijk\\x1b\n"
        "你好世界 │\n"
        "你好     │\n");
}

TEST_CASE("a character that a token leaves unfinished is held back") {
  const std::string text = "aé你🙂";
  std::vector<size_t> held;
  for (size_t size = 0; size <= text.size(); ++size) held.push_back(unfinished_bytes(text.substr(0, size)));
  CHECK(held == std::vector<size_t>{0, 0, 1, 0, 1, 2, 0, 1, 2, 3, 0});
}

TEST_CASE("answers are measured by length, stopping, repeated 4-grams and their openings") {
  const AnswerFigures figures = summarize_answers(std::vector<Generation>{{{1, 2, 1, 2, 1, 2, 1}, "", false},
                                                                          {{1, 2, 1, 2, 9}, "", true},
                                                                          {{9}, "", true},
                                                                          {{1, 2, 9}, "", true}});
  CHECK(to_stored(figures) ==
        Json{{"length", 4.0}, {"stop_share", 0.75}, {"repetition", 0.5 / 4}, {"same_opening", 0.5}});
}

TEST_CASE("degenerate answers are warned of, unless the held-out rows' own are like them") {
  const auto [name, value, words] =
      GENERATE(table<std::string, double, std::string>({{"stop_share", 0.5, "Fewer answers stop"},
                                                        {"repetition", 0.4, "repeat themselves"},
                                                        {"same_opening", 0.9, "collapsing into one"}}));
  const Json healthy{{"length", 9}, {"stop_share", 0.9}, {"repetition", 0.05}, {"same_opening", 0.1}};
  Json answers{{"prompts", 16}, {"before", healthy}, {"after", healthy}, {"held_out", healthy}};
  const auto warnings = [&] { return find_warnings(run_with(Json::object(), {{"answers", answers}})); };
  CHECK(warnings().empty());
  answers["after"][name] = value;
  REQUIRE(warnings().size() == 1);
  CHECK_THAT(warnings()[0], ContainsSubstring(words));
  answers["held_out"][name] = value;
  CHECK(warnings().empty());
}

TEST_CASE("a warning advises objective.sft_weight only where the objective takes it") {
  const auto [algo, takes] = GENERATE(table<Algo, bool>({{Algo::dpo, true},
                                                         {Algo::orpo, true},
                                                         {Algo::sft, false},
                                                         {Algo::grpo, false},
                                                         {Algo::distill, false}}));
  const Json healthy{{"length", 9}, {"stop_share", 0.9}, {"repetition", 0.05}, {"same_opening", 0.1}};
  Json answers{{"prompts", 16}, {"before", healthy}, {"after", healthy}, {"held_out", healthy}};
  answers["after"]["repetition"] = 0.4;
  RunRecord run = run_with({{"eval_logps/chosen", -160}}, {{"answers", answers}});
  run.config.objective.algo = algo;
  const auto warnings = find_warnings(run);
  REQUIRE(warnings.size() == 2);
  for (const std::string& warning : warnings)
    CHECK((warning.find("objective.sft_weight") != std::string::npos) == takes);
}

TEST_CASE("no warning advises a higher rate beside one that advises a lower") {
  const Json weak{{"eval_rewards/accuracies_low", 0.4}};
  CHECK_THAT(find_warnings(run_with(weak)).at(0), ContainsSubstring("higher rate"));
  const auto [evaluation, summary] =
      GENERATE(table<std::string, std::string>({{R"({"eval_logps/chosen": -160})", "{}"},
                                                {R"({"eval_loss": 0.66})", "{}"},
                                                {"{}", R"({"skipped_steps": 1})"}}));
  Json both = parse_json(evaluation);
  both.update(weak);
  const auto warnings = find_warnings(run_with(both, parse_json(summary)));
  REQUIRE(warnings.size() == 2);
  CHECK_THAT(warnings[0] + warnings[1],
             ContainsSubstring("ower training.learning_rate") && !ContainsSubstring("higher"));
}

TEST_CASE("a report marks the best step, and gives its figures") {
  const RunRecord run = run_with({{"eval_loss", 0.66}});
  CHECK_THAT(report_page({&run, 1}),
             ContainsSubstring("<title>the best step, 5</title>") && ContainsSubstring("best, at step 5"));
}

TEST_CASE("a sweep's best run is chosen by accuracy, and not by its loss") {
  std::vector runs{run_with({{"eval_loss", 0.3}, {"eval_rewards/accuracies", 0.55}}),
                   run_with(Json::object()), run_with({{"eval_rewards/accuracies", 0.65}})};
  for (size_t index = 0; index < runs.size(); ++index) runs[index].name = fmt::format("run{}", index);
  CHECK_THAT(report_page(runs),
             ContainsSubstring("The best run is run1, with a held-out reward accuracy of 70.0%") &&
                 ContainsSubstring("does not clearly beat 1 other run") &&
                 ContainsSubstring("do not compare"));
  runs[2].config.data.eval[0].path = "other.jsonl";
  CHECK_THAT(Ranking(runs).describe_best(), ContainsSubstring("held out different rows"));
}

TEST_CASE("a share's axis stays within 0 and 1, and a level's label lies below the curves") {
  const double value = GENERATE(0.0, 0.98, 1.0);
  const std::string svg = Chart{.title = "t",
                                .lines = {{{{1, value}, {2, value}}, "red", Chart::Line::Style::dotted}},
                                .levels = {{value, "level"}},
                                .is_share = true}
                              .svg();
  const std::regex tick(R"(text-anchor="end">([^<]*)<)");
  int ticks = 0;
  for (std::sregex_iterator match(svg.begin(), svg.end(), tick); match != std::sregex_iterator();
       ++match, ++ticks)
    CHECK(std::abs(std::stod(match->str(1)) - 0.5) <= 0.5);
  CHECK(ticks >= 2);
  CHECK_THAT(svg, ContainsSubstring(R"(y="200">level<)"));
}

}  // namespace
}  // namespace prefopt::test
