#pragma once

#include <map>
#include <string>
#include <vector>

namespace prefopt::foreign {

struct ImportRequest {
  std::string file;
  std::string from;     ///< one of dialect_ids(); empty to detect it
  std::string trainer;  ///< the TRL trainer, such as "dpo"; empty to guess it
};

struct Imported {
  std::string yaml;                            ///< the config, which starts with the comments
  std::string comments;                        ///< what is missing, lost or different
  std::map<std::string, std::string> changes;  ///< the lost keys that change the result, each with the reason
};

/// Refuses a translation that changes what is trained, unless `dropped` names every key that causes it.
void require_same_meaning(const ImportRequest& request, const Imported& imported,
                          const std::vector<std::string>& dropped);

std::vector<std::string> dialect_ids();

Imported import_config(const ImportRequest& request);

}  // namespace prefopt::foreign
