#include "support/job.h"
#include "support/judges.h"

namespace prefopt::test {
namespace {

struct Duo {
  [[nodiscard]] Strings flags() const { return {"--prompts", prompts, "--max-tokens", "6", "--json"}; }
  [[nodiscard]] Outcome compare(const Strings& more) const {
    return run_prefopt(
        Strings{"compare", kTinyModel, other, "-o", scratch.path("page.html")} + flags() + more,
        {"PREFOPT_CACHE=" + scratch.path("cache")});
  }
  [[nodiscard]] std::vector<Json> generate(const std::string& model, const Strings& more) const {
    return json_lines(run_prefopt(Strings{"generate", model} + flags() + more).out);
  }

  Scratch scratch;
  std::string prompts = scratch.write("prompts.jsonl", prompt_rows(20));
  std::string other = "tests/fixtures/peft-adapter";
};

Strings with_base() { return {"--base", kTinyModel}; }

TEST_CASE("compare measures and judges the answers that generate gives") {
  const Duo duo;
  const Strings sampling{"--temperature", "0.2", "--samples", "2"};
  const Outcome outcome = duo.compare(
      with_base() + sampling +
      Strings{"--judge", script_judge(duo.scratch, kCountsE), "--answers", duo.scratch.path("pairs.jsonl")});
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  const Json figures = parse_json(outcome.out);
  const auto a = duo.generate(kTinyModel, sampling), b = duo.generate(duo.other, with_base() + sampling);
  const auto pairs = json_lines(contents(duo.scratch.path("pairs.jsonl")));
  REQUIRE(b.size() == 40);
  double wins = 0;
  double tokens = 0;
  for (size_t index = 0; index < b.size(); ++index) {
    CHECK(b[index]["sample"] == index % 2);
    CHECK(pairs.at(index)["answers"] == Json::array({a[index]["text"], b[index]["text"]}));
    wins += 0.5 + 0.5 * std::clamp(count_of_e(b[index]["text"]) - count_of_e(a[index]["text"]), -1, 1);
    tokens += static_cast<double>(b[index]["token_ids"].size());
  }
  CHECK(figures["wins"] > 0);
  CHECK(figures["win_rate"] == wins / 40);
  CHECK(figures["win_rate_low"] < figures["win_rate"]);
  CHECK(figures["win_rate_high"] > figures["win_rate"]);
  CHECK(figures["b"]["length"] == tokens / 40);
  CHECK_THAT(contents(duo.scratch.path("page.html")),
             ContainsSubstring("What is 19?") && ContainsSubstring(", wins"));
  CHECK(snapshot(duo.scratch.path("cache/answers")).empty());
}

TEST_CASE("the KL is the mean log-ratio of B's own samples, also when the answers are greedy") {
  const Duo duo;
  // Under DPO with a β of 1, eval gives each answer's log-ratio as its reward.
  std::string rows;
  for (const Json& line : duo.generate(duo.other, with_base() + Strings{"--temperature", "1"}))
    rows +=
        Json{{"prompt_ids", line["prompt_ids"]}, {"chosen_ids", line["token_ids"]}, {"rejected_ids", {5, 5}}}
            .dump() +
        "\n";
  const Json expected = parse_json(run_prefopt(Strings{"eval", kTinyConfig, "objective.beta=1",
                                                       "data.eval=" + duo.scratch.write("ids.jsonl", rows),
                                                       "--model", duo.other, "--json"} +
                                               with_base())
                                       .out);
  const Json figures = parse_json(duo.compare(with_base()).out);
  CHECK(std::abs(figures["kl"].get<double>()) > 1e-3);
  CHECK(std::abs(figures["kl"].get<double>() - expected["eval_rewards/chosen"].get<double>()) < 1e-5);
  CHECK_FALSE(figures.contains("win_rate"));
}

TEST_CASE("equal scores of 0 or 1 give a difference with no width, and not the interval of a share") {
  const Duo duo;
  const Outcome outcome = duo.compare(
      with_base() + Strings{"--judge", script_judge(duo.scratch, "while read -r line; do echo 1; done")});
  CAPTURE(outcome.err);
  const Json figures = parse_json(outcome.out);
  for (const char* key : {"score_difference", "score_difference_low", "score_difference_high"})
    CHECK(figures.at(key) == 0);
}

TEST_CASE("a model ties with itself") {
  Duo duo;
  duo.other = kTinyModel;
  const Json figures =
      parse_json(duo.compare({"--temperature", "1", "--judge", script_judge(duo.scratch, kCountsE)}).out);
  CHECK(figures["kl"] == 0);
  CHECK(figures["ties"] == 20);
  CHECK(figures["win_rate"] == 0.5);
  CHECK(figures["win_rate_equal_length"] == 0.5);
}

TEST_CASE("compare keeps the answers when its judge fails, and goes on from them") {
  const Duo duo;
  const Outcome failed = duo.compare(
      with_base() + Strings{"--judge", script_judge(duo.scratch, kPassesTrial + std::string("echo oops"))});
  CHECK(failed.status == 1);
  CHECK_THAT(failed.err, ContainsSubstring("printed \"oops\""));
  CHECK_THAT(contents(duo.scratch.path("page.html")), ContainsSubstring("What is 19?"));
  const Strings mended = with_base() + Strings{"--judge", script_judge(duo.scratch, kCountsE)};
  const Outcome again = duo.compare(mended), anew = duo.compare(mended);
  CHECK_THAT(again.err, ContainsSubstring("earlier attempt"));
  CHECK_THAT(anew.err, !ContainsSubstring("earlier attempt"));
  CHECK(parse_json(again.out) == parse_json(anew.out));
}

TEST_CASE("compare keeps users' text as text, and replaces none of their files") {
  Duo duo;
  duo.prompts = duo.scratch.write("prompts.txt", "<script>a()</script>\n");
  REQUIRE(duo.compare(with_base()).status == 0);
  CHECK_THAT(contents(duo.scratch.path("page.html")),
             ContainsSubstring("&lt;script&gt;") && !ContainsSubstring("<script"));
  for (const auto& [flags, words] : std::vector<std::pair<Strings, std::string>>{
           {{"--answers", duo.scratch.path("prompts.jsonl")}, "not an earlier result"},
           {{"--judge", "{command: [no-such-judge]}"}, "is not found"},
           {{"--samples", "2"}, "add --temperature"}}) {
    const Outcome outcome = duo.compare(with_base() + flags);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, ContainsSubstring(words));
  }
}

}  // namespace
}  // namespace prefopt::test
