#include <regex>

#include "base/text/unicode.h"
#include "config/options/config_file.h"
#include "config/options/reference.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

TEST_CASE("the config reference is what `prefopt options` prints") {
  CHECK_THAT(options_markdown(), ContainsSubstring("`model.path`"));
  CHECK(contents("docs/config.md").ends_with(options_markdown()));
}

TEST_CASE("the conda recipe has the project's version and the environment's libraries") {
  const std::string recipe = contents("packaging/recipe.yaml");
  CHECK_THAT(recipe, ContainsSubstring("version: " PREFOPT_VERSION "\n"));
  const YAML::Node packages = YAML::LoadFile("environment.yml")["dependencies"];
  CHECK(packages.size() > 0);
  for (const YAML::Node& entry : packages) {
    const std::string& package = entry.Scalar();
    if (package.find('=') == std::string::npos || package.starts_with("catch2") ||
        package.starts_with("gxx") || package.starts_with("cmake"))
      continue;
    const std::string ranged = std::regex_replace(package, std::regex(R"((=[\d.]+)=)"), "$1.*=");
    CHECK_THAT(recipe, ContainsSubstring("- " + replace_all(ranged, "=", " ") + "\n"));
  }
  // The CUDA variant takes its release of CUDA from scripts/package, and pins the rest alike.
  const std::string overlay = contents("packaging/environment-cuda.yml");
  std::smatch pins;
  REQUIRE(std::regex_search(overlay, pins, std::regex(R"(libtorch=([\d.]+)=cuda.*\n  - nccl=(.*))")));
  CHECK_THAT(recipe, ContainsSubstring("- libtorch " + pins.str(1) + ".* ${{ flavour }}*\n") &&
                         ContainsSubstring("- nccl " + pins.str(2) + "\n"));
}

/// Calls `check` with each page and each text there that the pattern's group matches. A pattern that finds
/// few has fallen behind the way in which the docs are written, and fails.
void for_each_quoted(const char* pattern,
                     const std::function<void(const fs::path&, const std::string&)>& check) {
  constexpr int kLeastMatches = 20;
  std::vector<fs::path> pages{"README.md"};
  std::ranges::copy(fs::directory_iterator("docs"), std::back_inserter(pages));
  const std::regex regex(pattern);
  int matches = 0;
  for (const fs::path& page : pages) {
    if (page.extension() != ".md") continue;
    const std::string text = contents(page);
    for (std::sregex_iterator match(text.begin(), text.end(), regex); match != std::sregex_iterator();
         ++match) {
      CAPTURE(page, match->str(1));
      check(page, match->str(1));
      ++matches;
    }
  }
  CHECK(matches >= kLeastMatches);
}

TEST_CASE("paths that the docs quote exist") {
  for_each_quoted(
      R"([` \n]((?:app|benchmarks|configs|cuda|docs|lib|packaging|scripts|slurm|tests)/[\w./-]*[\w/]))",
      [](const fs::path&, const std::string& path) { CHECK(fs::exists(path)); });
}

TEST_CASE("the docs' links lead to files and headings that exist") {
  for_each_quoted(R"(\]\(([\w./-]+)[#)])", [](const fs::path& page, const std::string& link) {
    CHECK(fs::exists(page.parent_path() / link));
  });
  for_each_quoted(R"(\]\(([\w./-]*#[\w-]+)\))", [](const fs::path& page, const std::string& link) {
    const std::string file = link.substr(0, link.find('#'));
    const std::string target = std::regex_replace(
        to_lower(contents(file.empty() ? page : page.parent_path() / file)), std::regex("[`',.]"), "");
    CHECK(replace_all(target, " ", "-").find("#-" + link.substr(file.size() + 1) + "\n") !=
          std::string::npos);
  });
}

TEST_CASE("config keys that the docs quote exist") {
  for_each_quoted(
      R"([` ]((?:model|lora|data|objective|training|online|privacy|distributed|output)\.(?!safetensors|pkl|json|md)[a-z_0-9]+)[`=:])",
      [](const fs::path&, const std::string& key) { CHECK_NOTHROW(find_option(key)); });
}

TEST_CASE("the shipped configs are valid") {
  std::vector<fs::path> paths;
  for (const char* folder : {"configs", "slurm/configs"})
    std::ranges::copy(fs::directory_iterator(folder), std::back_inserter(paths));
  std::erase_if(paths, [](const fs::path& path) { return path.extension() != ".yaml"; });
  CHECK_FALSE(paths.empty());
  for (const fs::path& path : paths) {
    for (const Source& source : load_config(path).data.train)
      CHECK((source.path.starts_with("hf://datasets/") || fs::exists(source.path)));
  }
}

TEST_CASE("a folder of lib/ includes only from the folders above it on the architecture page") {
  const std::string page = contents("docs/architecture.md");
  // A file belongs to the nearest folder around it that the page lists.
  const auto place_of = [&](fs::path path) {
    size_t place = std::string::npos;
    while (place == std::string::npos && (path = path.parent_path()).has_parent_path())
      place = page.find("\n| `" + path.string() + "` |");
    return place;
  };
  const std::regex include(R"re(#include "([\w/-]+/[\w.-]+)")re");
  int includes = 0;
  for (const fs::path& path : fs::recursive_directory_iterator("lib")) {
    if (fs::is_directory(path) || path.parent_path() == "lib") continue;
    const size_t own = place_of(path);
    REQUIRE(own != std::string::npos);
    const std::string text = contents(path);
    for (std::sregex_iterator match(text.begin(), text.end(), include); match != std::sregex_iterator();
         ++match) {
      CAPTURE(path, match->str(1));
      CHECK((match->str(1).starts_with("cuda/") || place_of("lib/" + match->str(1)) <= own));
      ++includes;
    }
  }
  CHECK(includes > 500);
}

}  // namespace
}  // namespace prefopt::test
