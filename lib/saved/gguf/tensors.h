#pragma once

#include "saved/gguf/architecture.h"

namespace prefopt::gguf {

/// Reads one parameter in float32, as a tensor that the caller may change.
using ParameterReader = std::function<at::Tensor(const Parameter&)>;

/// The tensors that hold a parameter, under llama.cpp's names and in its arrangement. Nothing is read yet, so
/// the arguments must outlive the result. `importance` is as in Tensor, for the parameter's own columns.
std::vector<Tensor> tensors_of(const Parameter& parameter, const ModelSpec& spec, const Description& model,
                               const ParameterReader& read, const at::Tensor& importance = {});

/// Reads a parameter back from those tensors, in float32.
at::Tensor read_parameter(const Reader& file, const Parameter& parameter, const ModelSpec& spec,
                          const Description& model);
/// Reads gpt-oss's experts from tensors in MXFP4, as the bytes that Parameters::assign_codes() takes.
at::Tensor read_codes(const Reader& file, const Parameter& parameter, const ModelSpec& spec,
                      const Description& model);

}  // namespace prefopt::gguf
