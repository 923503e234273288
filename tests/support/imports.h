#pragma once

#include "config/import/import.h"
#include "config/options/config_file.h"
#include "config/options/options.h"
#include "support/files.h"

namespace prefopt::test {

using Strings = std::vector<std::string>;
using Values = std::map<std::string, std::string>;

/// Adds a judge or a teacher to `overrides`, if the comments of an imported config ask for one.
inline Strings with_required(Strings overrides, const std::string& yaml) {
  if (yaml.find("# - online.judge: ") != std::string::npos)
    overrides.emplace_back("online.judge={check: json}");
  if (yaml.find("# - model.teacher: ") != std::string::npos) overrides.emplace_back("model.teacher=t");
  return overrides;
}

/// Imports a file, loads the result, and checks those values. Returns the comments.
inline std::string check_import(const std::string& name, const std::string& content, const Values& expected,
                                const std::string& trainer = "") {
  const Scratch scratch;
  const foreign::Imported imported = foreign::import_config({scratch.write(name, content), "", trainer});
  CAPTURE(imported.yaml);
  Strings missing;
  if (!expected.contains("model.path")) missing.emplace_back("model.path=m");
  if (!expected.contains("data.train")) missing.emplace_back("data.train=d");

  const Config config =
      load_config(scratch.write("ours.yaml", imported.yaml), with_required(missing, imported.yaml));
  for (const auto& entry : expected) {
    CAPTURE(entry.first);
    CHECK(find_option(entry.first).write(config) == entry.second);
  }
  return imported.comments;
}

}  // namespace prefopt::test
