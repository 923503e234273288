#pragma once

#include <functional>
#include <map>

#include "formats/safetensors_writer.h"
#include "model/params/layout.h"

namespace prefopt {

/// The tensors in which files hold one parameter. One after the other, their values are the parameter's.
/// Their types are left empty, unless saving must keep them.
using StoredForm = std::vector<TensorInfo>;

/// The form that published models have.
StoredForm published_form(const Naming& naming, const Parameter& parameter);
/// The form of which `is_stored` knows the first tensor. Empty if there is none.
StoredForm find_form(const Naming& naming, const Parameter& parameter,
                     const std::function<bool(const std::string&)>& is_stored);
/// Whether files can hold a parameter only whole and under its own name.
bool has_one_form(const Naming& naming, const Parameter& parameter);

using ByteSink = std::function<void(std::string_view)>;

/// What a saved model takes over from the files that it came from.
struct Inheritance {
  [[nodiscard]] int64_t carried_bytes() const;

  std::map<std::string, StoredForm>
      forms{};                        ///< by parameter; any other is saved as published models have it
  std::vector<TensorInfo> carried{};  ///< the tensors that are no parameters
  std::function<void(const TensorInfo&, const ByteSink&)> copy{};  ///< reads one of those
};

}  // namespace prefopt
