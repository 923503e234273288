#include <regex>

#include "config/config_file.h"
#include "config/options.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

TEST_CASE("the config reference is what `prefopt options` prints") {
  CHECK(contents("docs/config.md").ends_with(options_markdown()));
}

TEST_CASE("paths, links and keys that the docs quote exist") {
  std::vector<fs::path> pages{"README.md"};
  std::ranges::copy(fs::directory_iterator("docs"), std::back_inserter(pages));
  for (const fs::path& page : pages) {
    const std::string text = contents(page);
    const auto for_each = [&](const char* pattern, const auto& check) {
      const std::regex regex(pattern);
      for (std::sregex_iterator match(text.begin(), text.end(), regex); match != std::sregex_iterator();
           ++match) {
        CAPTURE(page, match->str(1));
        check(match->str(1));
      }
    };
    for_each(R"([` \n]((?:app|benchmarks|configs|cuda|docs|lib|scripts|slurm|tests)/[\w./-]*[\w/]))",
             [](const std::string& path) { CHECK(fs::exists(path)); });
    for_each(R"(\]\(([\w./-]+)[#)])",
             [&](const std::string& link) { CHECK(fs::exists(page.parent_path() / link)); });
    for_each(
        R"([` ]((?:model|lora|data|objective|training|privacy|distributed|output)\.(?!safetensors|pkl|json|md)[a-z_0-9]+)[`=:])",
        [](const std::string& key) { CHECK_NOTHROW(find_option(key)); });
  }
}

TEST_CASE("the shipped configs are valid") {
  std::vector<fs::path> paths;
  for (const char* folder : {"configs", "slurm/configs"})
    std::ranges::copy(fs::directory_iterator(folder), std::back_inserter(paths));
  for (const fs::path& path : paths) {
    if (path.extension() != ".yaml") continue;
    for (const Source& source : load_config(path).data.train)
      CHECK((source.path.starts_with("hf://datasets/") || fs::exists(source.path)));
  }
}

}  // namespace
}  // namespace prefopt::test
