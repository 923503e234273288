#include "commands/starter.h"

#include <map>

#include "base/embedded.h"
#include "base/text/shell.h"
#include "base/text/unicode.h"
#include "config/options/reference.h"

namespace prefopt {
namespace {

constexpr const char* kConfig = "config.yaml";
constexpr const char* kSchema = "config.schema.json";

}  // namespace

std::string write_starter(const std::string& folder) {
  const fs::path root = expand_home(folder.empty() ? "." : folder);
  try {
    // A config's paths are relative to the working directory, so only absolute ones work from both folders.
    const bool is_here = fs::exists(root) && fs::equivalent(root, ".");
    const fs::path stated = is_here ? fs::path() : fs::absolute(root).lexically_normal();
    if (!is_utf8(stated.string()))
      throw InputError("{} is not UTF-8, as a config is; name another folder", stated.string());
    std::string_view quickstart = embedded_file("configs/quickstart.yaml");
    // The heading is dropped, since it tells how to run the config in the repository.
    quickstart.remove_prefix(quickstart.find("\n\n") + 1);
    std::map<std::string, std::string> files{
        {kConfig,
         fmt::format("# yaml-language-server: $schema={}\n# Teaches a small chat model to answer briefly. "
                     "`prefopt options` lists every key.\n{}",
                     kSchema, quickstart)},
        {kSchema, dump_json(options_schema(), 1) + "\n"}};
    for (const std::string name :
         {"data/README.md", "data/short-answers.train.jsonl", "data/short-answers.eval.jsonl",
          "data/short-sentences.train.jsonl", "data/short-sentences.eval.jsonl"}) {
      files[name] = embedded_file("configs/" + name);
      files[kConfig] = replace_all(files[kConfig], "configs/" + name, dump_json((stated / name).string()));
    }
    for (const auto& file : files) {
      if (fs::exists(fs::symlink_status(root / file.first)))
        throw InputError("{} already exists, and is never replaced; name another folder",
                         (root / file.first).string());
    }
    fs::create_directories(root / "data");
    for (const auto& [name, content] : files) write_file_atomically(root / name, content);
    const fs::path config = is_here ? fs::path(kConfig) : root / kConfig;
    return fmt::format(
        "wrote {}, its schema for editors, and sample rows in data/; to train on them:\n  prefopt train {}\n",
        config.string(), shell_quote(config.string()));
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot write to {} ({}); name another folder", folder, error.code().message());
  }
}

}  // namespace prefopt
