// `output.mlflow`, against a mock that follows MLflow's store. tests/parity/test_trackers.py uses the real
// server.

#include <atomic>
#include <ranges>
#include <set>

#include "base/json/versioned_json.h"
#include "support/job.h"
#include "support/loopback_server.h"

namespace prefopt::test {
namespace {

struct MockMlflow {
  struct TrackedCopy {
    std::string status = "RUNNING";
    std::map<std::string, std::string> params{};
    std::multiset<std::tuple<std::string, int64_t, double>> points{};
    std::set<int64_t> times{};
  };

  LoopbackServer::Reply answer(const LoopbackServer::Request& request) {
    const auto error = [](int status, const char* code) {
      return LoopbackServer::Reply{status, {}, Json{{"error_code", code}, {"message", code}}.dump()};
    };
    while (stalls) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (is_down) return {503, {}, "<html>down</html>"};
    const std::string method = request.path.substr(std::string_view("/api/2.0/mlflow/").size());
    if (method.starts_with("experiments/get-by-name"))
      return has_experiment ? LoopbackServer::Reply{200, {}, R"({"experiment": {"experiment_id": "1"}})"}
                            : error(404, "RESOURCE_DOES_NOT_EXIST");
    has_experiment = true;
    const Json body = parse_json(request.body);
    if (method == "runs/create") {
      runs.emplace_back();
      return {200, {}, fmt::format(R"({{"run": {{"info": {{"run_id": "{}"}}}}}})", runs.size() - 1)};
    }
    if (!body.contains("run_id")) return {200, {}, "{}"};
    const size_t number = std::stoul(body["run_id"].get<std::string>());
    if (number >= runs.size()) return error(404, "RESOURCE_DOES_NOT_EXIST");
    TrackedCopy& run = runs[number];
    if (member(body, "params").size() > 100 || member(body, "metrics").size() > 1000)
      return error(400, "INVALID_PARAMETER_VALUE");
    for (const Json& param : member(body, "params")) {
      if (run.params.emplace(param["key"], param["value"]).first->second != param["value"].get<std::string>())
        return error(400, "INVALID_PARAMETER_VALUE");
    }
    for (const Json& point : member(body, "metrics")) {
      run.points.emplace(point["key"], point["step"], point["value"]);
      run.times.insert(point["timestamp"].get<int64_t>());
    }
    run.status = member_or(body, "status", run.status);
    return {200, {}, "{}"};
  }

  [[nodiscard]] Strings settings() const {
    return {"output.mlflow=" + server.endpoint(), "training.max_steps=6", "output.eval_steps=3",
            "output.check_prompts=0"};
  }

  void check_has_all_of(const Job& job) const {
    decltype(TrackedCopy::points) expected;
    for (const Json& line : job.metrics()) {
      for (const auto& [name, value] : line.items()) {
        if (name != "step" && value.is_number()) expected.emplace(name, line["step"], value);
      }
    }
    REQUIRE(!runs.empty());
    CHECK(runs.back().status == "FINISHED");
    CHECK(runs.back().params.at("model.path") == "configs/tiny-model");
    CHECK((runs.back().points == expected));
  }

  std::atomic<bool> is_down = false;
  std::atomic<bool> stalls = false;
  bool has_experiment = false;
  std::vector<TrackedCopy> runs;
  LoopbackServer server{[this](const LoopbackServer::Request& request) { return answer(request); }};
};

TEST_CASE("MLflow gets each metric once over a resume, and a run that replaces it is a new one there") {
  MockMlflow mlflow;
  const Job job;
  const Strings settings = mlflow.settings() + Strings{"output.save_steps=2", "output.keep_checkpoints=9"};
  REQUIRE(job.train(settings, {"MLFLOW_TRACKING_TOKEN=secret"}).status == 0);
  mlflow.check_has_all_of(job);
  CHECK(mlflow.server.take_requests().at(0).headers.at("authorization") == "Bearer secret");
  const auto before = mlflow.runs[0].points;
  fs::remove(job.folder / "summary.json");
  for (const char* name : {"step-000004", "step-000006"}) fs::remove_all(job.folder / "checkpoints" / name);
  CHECK_THAT(job.complete(settings + Strings{"output.keep_checkpoints=1"}), !ContainsSubstring("MLflow"));
  REQUIRE(mlflow.runs.size() == 1);
  CHECK((mlflow.runs[0].points == before));
  job.complete(settings + Strings{"output.overwrite=true", "distributed.processes=2"});
  CHECK(mlflow.runs.size() == 2);
  mlflow.check_has_all_of(job);
}

TEST_CASE("a tracker that is down or stalls fails no run, and the same command sends the run later",
          "[slow]") {
  MockMlflow mlflow;
  const Job job;
  (GENERATE(false, true) ? mlflow.stalls : mlflow.is_down) = true;
  const Outcome outcome = job.train(mlflow.settings());
  mlflow.stalls = mlflow.is_down = false;
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.err, ContainsSubstring("lacks a part of this run"));
  job.complete(mlflow.settings());
  mlflow.check_has_all_of(job);
}

TEST_CASE("a run that the server has lost is sent anew by following the warning") {
  MockMlflow mlflow;
  const Job job;
  const Strings settings = mlflow.settings() + Strings{"output.save_steps=2"};
  job.complete(settings);
  job.complete(settings + Strings{settings[0] + "/"});
  REQUIRE(mlflow.runs.size() == 1);
  mlflow.runs.clear();
  fs::remove(job.folder / "summary.json");
  CHECK_THAT(job.complete(settings), ContainsSubstring("first remove .mlflow.json"));
  fs::remove(job.folder / ".mlflow.json");
  job.complete(settings);
  mlflow.check_has_all_of(job);
}

TEST_CASE("a private run sends its published metrics at one time") {
  MockMlflow mlflow;
  const Job job;
  job.complete(mlflow.settings() + Strings{"privacy.dp_enabled=true"});
  mlflow.check_has_all_of(job);
  CHECK(mlflow.runs[0].times.size() == 1);
  job.check_refused({"output.mlflow=http://me:secret@host"}, "put the key in MLFLOW_TRACKING_TOKEN");
  job.check_refused({"output.mlflow_experiment=mine"}, "has no effect without a server");
}

TEST_CASE("a tracker's file of format 1 is continued") {
  MockMlflow mlflow;
  const Job job;
  job.complete({"training.max_steps=10"});
  Json state = read_checksummed_json("tests/fixtures/format-1/mlflow.json", 1);
  state["place"][0] = mlflow.server.endpoint();
  state["run_id"] = "0";
  write_file(job.folder / ".mlflow.json", dump_checksummed_json(state));
  mlflow.runs.emplace_back();
  job.complete({"training.max_steps=10", mlflow.settings()[0], "output.mlflow_experiment=private"});
  REQUIRE(mlflow.runs.size() == 1);
  CHECK(std::ranges::min(mlflow.runs[0].points | std::views::elements<1>) == 9);
}

}  // namespace
}  // namespace prefopt::test
