#pragma once

#include <optional>
#include <string>

namespace prefopt {

struct ExportRequest {
  std::string source;  ///< a run's folder, a checkpoint, a model or an adapter
  std::string out;
  bool merge = false;
  std::string dtype = "auto";
  std::optional<std::string> base;  ///< in place of the model that an adapter names
};

/// Writes a new folder that transformers, or for an adapter that is not merged PEFT, loads as it is. Holds
/// one tensor of the model at a time. Returns what was written, for people.
std::string export_folder(const ExportRequest& request);

}  // namespace prefopt
