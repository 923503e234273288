#include "support/job.h"

#include <algorithm>
#include <cmath>

#include "formats/shards.h"

namespace prefopt::test {

Strings operator+(Strings first, const Strings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Strings Job::command(const Strings& overrides) const {
  return Strings{"train", kTinyConfig, "output.dir=" + folder.string()} + overrides;
}

Outcome Job::train(const Strings& overrides, const Strings& variables, bool terminal) const {
  return run_prefopt(command(overrides), variables, terminal);
}

std::string Job::complete(const Strings& overrides) const {
  const Outcome outcome = train(overrides);
  CAPTURE(overrides, outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome.err;
}

void Job::check_refused(const Strings& overrides, const std::string& message) const {
  const auto before = snapshot(folder);
  const Outcome outcome = train(overrides);
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, ContainsSubstring(message));
  CHECK((snapshot(folder) == before));
}

std::vector<Json> Job::results() const {
  std::vector<Json> lines;
  for (const Json& line : metrics()) {
    Json& kept = lines.emplace_back();
    for (const auto& [key, value] : line.items()) {
      if (!key.starts_with("perf/") && !key.starts_with("memory/")) kept[key] = value;
    }
  }
  return lines;
}

std::vector<float> Job::weights() const {
  return weights_in(folder / (fs::exists(folder / "adapter") ? "adapter" : "model"));
}

Strings Job::checkpoints() const {
  Strings names;
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(folder / "checkpoints", absent))
    names.push_back(path.filename());
  std::ranges::sort(names);
  return names;
}

std::vector<float> weights_in(const fs::path& folder) {
  const Shards files(folder);
  std::vector<float> values;
  for (const TensorInfo& tensor : files.tensors()) {
    REQUIRE(tensor.dtype == "F32");
    const size_t first = values.size();
    values.resize(first + tensor.elements());
    files.read(tensor.name, 0, tensor.elements(), reinterpret_cast<char*>(values.data() + first));
  }
  return values;
}

double update_error(const std::vector<float>& actual, const std::vector<float>& expected,
                    const std::vector<float>& start) {
  REQUIRE(actual.size() == expected.size());
  REQUIRE(start.size() == expected.size());
  double error = 0;
  double update = 0;
  for (size_t index = 0; index < actual.size(); ++index) {
    error += std::pow(actual[index] - expected[index], 2);
    update += std::pow(expected[index] - start[index], 2);
  }
  return std::sqrt(error / update);
}

void check_results_near(const std::vector<Json>& actual, const std::vector<Json>& expected,
                        double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (size_t line = 0; line < actual.size(); ++line) {
    REQUIRE(actual[line].size() == expected[line].size());
    for (const auto& [key, value] : expected[line].items()) {
      // Rounding decides who wins where the rewards are zero, and the rest is how a step was cut.
      if (key.find("rewards/accuracies") != std::string::npos || key == "tokens_computed" ||
          key == "padding_fraction" || key == "compile/plans")
        continue;
      CAPTURE(line, key, value, actual[line].at(key));
      if (value.is_null()) {  // ε without noise
        CHECK(actual[line].at(key).is_null());
        continue;
      }
      const auto wanted = value.get<double>();
      CHECK(std::abs(actual[line].at(key).get<double>() - wanted) <=
            tolerance * std::max(1.0, std::abs(wanted)));
    }
  }
}

}  // namespace prefopt::test
