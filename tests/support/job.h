#pragma once

#include "support/process.h"

namespace prefopt::test {

using Strings = std::vector<std::string>;

Strings operator+(Strings first, const Strings& second);

/// The tiny config, run by the binary in a folder of its own.
struct Job {
  [[nodiscard]] Strings command(const Strings& overrides) const;
  Outcome train(const Strings& overrides = {}, const Strings& variables = {}, bool terminal = false) const;
  /// As train(), and fails the test unless it succeeds. Returns its log.
  std::string complete(const Strings& overrides = {}) const;
  /// Checks that it exits 2 with that in its message, and leaves the folder as it was.
  void check_refused(const Strings& overrides, const std::string& message) const;

  [[nodiscard]] std::vector<Json> metrics() const { return json_lines(contents(folder / "metrics.jsonl")); }
  /// The same, less the times and the memory.
  [[nodiscard]] std::vector<Json> results() const;
  [[nodiscard]] Json summary() const { return read_json_object(folder / "summary.json"); }
  /// Of the model or the adapter.
  [[nodiscard]] std::vector<float> weights() const;
  /// The names in `checkpoints/`.
  [[nodiscard]] Strings checkpoints() const;

  Scratch scratch;
  fs::path folder = scratch.path("my run");
};

/// Every float32 tensor of a folder's safetensors, in the order of their names.
std::vector<float> weights_in(const fs::path& folder);

/// `‖actual − expected‖ / ‖expected − start‖`; NaN if any is.
double update_error(const std::vector<float>& actual, const std::vector<float>& expected,
                    const std::vector<float>& start);

/// The same lines with the same keys, and numbers within `tolerance`, relative to 1 at least.
void check_results_near(const std::vector<Json>& actual, const std::vector<Json>& expected, double tolerance);

}  // namespace prefopt::test
