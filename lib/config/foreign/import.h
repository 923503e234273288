#pragma once

#include <string>
#include <vector>

namespace prefopt::foreign {

struct ImportRequest {
  std::string file;
  std::string from;     ///< one of dialect_ids(); empty to find out
  std::string trainer;  ///< TRL's; empty to guess
};

struct Imported {
  std::string yaml;  ///< with the remarks as comments
  std::string remarks;
};

std::vector<std::string> dialect_ids();

Imported import_config(const ImportRequest& request);

}  // namespace prefopt::foreign
