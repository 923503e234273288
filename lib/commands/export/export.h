#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/choices.h"

namespace prefopt {

struct ExportRequest {
  std::string source;  ///< a run's folder, a checkpoint, a model or an adapter
  std::string out;
  bool merge = false;
  std::optional<Dtype> dtype{};
  std::optional<std::string> base;  ///< replaces the base model that an adapter names
  bool into_original = false;  ///< merge into the base as its files have it, though training quantised it
  std::optional<std::string> gguf{};       ///< the type of a GGUF file's matrices
  std::optional<Quantize> quantization{};  ///< how another trainer held an adapter's base
  bool measures = true;                    ///< whether a GGUF file is evaluated on the run's held-out rows
  bool tries_imatrix = true;
};

/// Writes a new folder that transformers loads as it is, or PEFT for an adapter that is not merged. Holds one
/// tensor of the model at a time. Returns a message that says what was written.
std::string export_folder(const ExportRequest& request);

/// The names of the types of GGUF file.
std::vector<std::string> gguf_types();

/// Writes one GGUF file of that type, with any adapter merged, and a Modelfile for Ollama beside it. Refuses
/// a type that keeps little of the training. Returns a message that says what was written.
std::string export_gguf(const ExportRequest& request, const std::string& type);

}  // namespace prefopt
