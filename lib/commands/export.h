#pragma once

#include <optional>
#include <string>

namespace prefopt {

struct ExportRequest {
  std::string source;  ///< a run's folder, a checkpoint, a model or an adapter
  std::string out;
  bool merge = false;
  std::string dtype = "auto";
  std::optional<std::string> base;  ///< replaces the base model that an adapter names
  bool into_original = false;  ///< merge into the base as its files have it, though training quantised it
};

/// Writes a new folder that transformers loads as it is, or PEFT for an adapter that is not merged. Holds one
/// tensor of the model at a time. Returns a message that says what was written.
std::string export_folder(const ExportRequest& request);

}  // namespace prefopt
