#pragma once

#include <functional>
#include <map>

#include "formats/safetensors_writer.h"
#include "model/params/layout.h"

namespace prefopt {

/// The tensors that hold one parameter in files. Their concatenated values are the parameter's. Their types
/// are left empty, unless saving must keep them.
using StoredForm = std::vector<TensorInfo>;

/// Returns the form that published models store the parameter in.
StoredForm published_form(const Naming& naming, const Parameter& parameter);
/// Returns the form whose first tensor satisfies `is_stored`, or an empty one.
StoredForm find_form(const Naming& naming, const Parameter& parameter,
                     const std::function<bool(const std::string&)>& is_stored);
/// Whether files can hold a parameter only whole and under its own name.
bool has_one_form(const Naming& naming, const Parameter& parameter);

using ByteSink = std::function<void(std::string_view)>;

/// The tensor names and the extra tensors that a saved model keeps from the files that it was loaded from.
struct SourceTensors {
  [[nodiscard]] int64_t carried_bytes() const;

  std::map<std::string, StoredForm> forms{};  ///< by parameter; others get their published form
  std::vector<TensorInfo> carried{};          ///< the tensors that are not parameters
  std::function<void(const TensorInfo&, const ByteSink&)> copy{};  ///< reads a carried tensor
};

}  // namespace prefopt
