#pragma once

#include "saved/gguf/architecture.h"

namespace prefopt::gguf {

/// Reads one parameter in float32, as a tensor that the caller may change.
using ParameterReader = std::function<at::Tensor(const Parameter&)>;

/// A model's tensors under llama.cpp's names and in its arrangement. Nothing is read yet, so the arguments
/// must outlive the result.
std::vector<Tensor> tensors_of(const ModelSpec& spec, const Description& model, const ParameterReader& read);

}  // namespace prefopt::gguf
