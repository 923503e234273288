#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/json/json.h"
#include "base/os/files.h"

// Tests run from the repository's root.
namespace prefopt::test {

using Catch::Matchers::ContainsSubstring;

inline constexpr const char* kTinyModel = "configs/tiny-model";
inline constexpr const char* kTinyConfig = "configs/tiny.yaml";
inline constexpr const char* kOwnRows = "configs/data/short-answers.train.jsonl";

/// A temporary folder, with a space in its name.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] std::string path(const std::string& name = "") const { return (folder_ / name).string(); }
  /// Each returns the path of what it made.
  std::string write(const std::string& name, std::string_view content) const;
  std::string write_gzip(const std::string& name, std::string_view content) const;
  /// The tiny model, with `changes` merged into its config.json.
  std::string copy_model(const std::string& name, const Json& changes = Json::object()) const;

 private:
  fs::path folder_;
};

std::string contents(const fs::path& path);
std::vector<Json> json_lines(const std::string& text);
/// Every file under a folder, by its relative name.
std::map<std::string, std::string> snapshot(const fs::path& folder);
/// JSON lines that rank four answers to each of so many prompts, in six pairs. One prompt's lie apart.
std::string ranked_rows(int prompts);

/// The message of the InputError that `work` throws; fails the test if it throws none.
std::string refusal(const std::function<void()>& work);

/// A path under PREFOPT_TEST_DATA; skips the test if that is not set. The test needs the tag [data]. Call
/// this outside CHECK and REQUIRE, which take a skip for a failure.
std::string test_data(const std::string& name);

}  // namespace prefopt::test
