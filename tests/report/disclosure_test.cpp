#include "report/disclosure.h"

#include "base/console/progress.h"
#include "report/metrics/metrics_file.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

TEST_CASE("a new metric stays out of all that a private run writes") {
  const Json line{
      {"step", 1}, {"loss", 0.5}, {"a/new_metric", 7}, {"privacy/epsilon", 2.0}, {"eval_loss", 0.6}};
  const Json listed{{"step", 1}, {"privacy/epsilon", 2.0}, {"eval_loss", 0.6}};
  const bool hides = GENERATE(true, false);
  PrivacyConfig privacy;
  privacy.dp_enabled = hides;
  const Disclosure disclosure(privacy);
  CHECK(disclosure.allows_times() == !hides);
  const Scratch scratch;
  MetricsFile file(scratch.path(), disclosure);
  file.open(0, -1);
  file.append(line);
  CHECK(json_lines(contents(scratch.path("metrics.jsonl"))).at(0).dump() == (hides ? listed : line).dump());
  const fs::path events = *fs::directory_iterator(scratch.path("tensorboard"));
  CHECK((contents(events).find("a/new_metric") == std::string::npos) == hides);

  const Json summary{{"steps", 3},
                     {"a_new_figure", 1},
                     {"data", {{"eval_examples", 4}, {"a_new_count", 5}}},
                     {"final_metrics", line}};
  const Json public_summary{{"steps", 3}, {"data", {{"eval_examples", 4}}}, {"final_metrics", listed}};
  CHECK(disclosure.summary(summary).dump() == (hides ? public_summary : summary).dump());
  CHECK(disclosure.allows_state("step"));
  CHECK(disclosure.allows_state("a_new_member") == !hides);
}

TEST_CASE("a warning from the work on private rows is not kept") {
  const WarningLog log;
  {
    const WithheldLog withheld(true);
    warn("row 7 is long");
  }
  const WithheldLog open(false);
  warn("the disk is nearly full");
  CHECK(WarningLog::messages() == std::vector<std::string>{"the disk is nearly full"});
}

}  // namespace
}  // namespace prefopt::test
