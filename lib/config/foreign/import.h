#pragma once

#include <string>
#include <vector>

namespace prefopt::foreign {

struct ImportRequest {
  std::string file;
  std::string from;     ///< one of dialect_ids(); empty to detect it
  std::string trainer;  ///< the TRL trainer, such as "dpo"; empty to guess it
};

struct Imported {
  std::string yaml;  ///< the config, with the remarks as comments
  std::string remarks;
};

std::vector<std::string> dialect_ids();

Imported import_config(const ImportRequest& request);

}  // namespace prefopt::foreign
