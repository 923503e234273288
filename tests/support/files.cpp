#include "support/files.h"

#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <zlib.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/os/machine.h"

namespace prefopt::test {

namespace {

bool may_read_test_data = false;

/// Gives each test a cache outside the user's own folder, and notes whether it has the tag [data].
class Surroundings final : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;
  void testCaseStarting(const Catch::TestCaseInfo& test) override {
    ::setenv("PREFOPT_CACHE", folder_.emplace().path().c_str(), 1);
    may_read_test_data = test.tagsAsString().find("[data]") != std::string::npos;
  }

 private:
  std::optional<Scratch> folder_;
};
CATCH_REGISTER_LISTENER(Surroundings)

}  // namespace

Scratch::Scratch() {
  std::string name = (fs::temp_directory_path() / "prefopt test XXXXXX").string();
  if (::mkdtemp(name.data()) == nullptr) throw RunError("cannot make {}", name);
  folder_ = name;
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Scratch::write(const std::string& name, std::string_view content) const {
  fs::create_directories((folder_ / name).parent_path());
  File(path(name), File::Mode::write).write(content);
  return path(name);
}

std::string Scratch::write_gzip(const std::string& name, std::string_view content) const {
  gzFile file = gzopen(path(name).c_str(), "wb");
  gzwrite(file, content.data(), content.size());
  gzclose(file);
  return path(name);
}

std::string Scratch::copy_model(const std::string& name, const Json& changes) const {
  fs::copy(kTinyModel, path(name));
  Json config = read_json_object(fs::path(kTinyModel) / "config.json");
  config.merge_patch(changes);
  write(name + "/config.json", config.dump());
  return path(name);
}

std::string contents(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw RunError("cannot read {}", path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::vector<Json> json_lines(const std::string& text) {
  std::vector<Json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
  return lines;
}

std::map<std::string, std::string> snapshot(const fs::path& folder) {
  std::map<std::string, std::string> files;
  if (!fs::exists(folder)) return files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = contents(entry.path());
  }
  return files;
}

std::string ranked_rows(int prompts) {
  const std::vector<Json> own = json_lines(contents(kOwnRows));
  std::string text;
  for (int better = 0; better < 4; ++better) {
    for (int worse = better + 1; worse < 4; ++worse) {
      for (int prompt = 0; prompt < prompts; ++prompt) {
        text += Json{{"prompt", own[prompt]["prompt"]},
                     {"chosen", own[prompt + better]["chosen"]},
                     {"rejected", own[prompt + worse]["chosen"]}}
                    .dump() +
                "\n";
      }
    }
  }
  return text;
}

std::string refusal(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  FAIL("the input was accepted");
  return "";
}

std::string test_data(const std::string& name) {
  if (!may_read_test_data) FAIL("give this test the tag [data], or CI never runs it with the data");
  const std::string folder = environment("PREFOPT_TEST_DATA").value_or("");
  if (folder.empty()) SKIP("PREFOPT_TEST_DATA is not set");
  return folder + "/" + name;
}

}  // namespace prefopt::test
