#include "model/weights/stored_form.h"

#include <fmt/format.h>

namespace prefopt {
namespace {

bool holds_experts(std::string_view name) {
  return name.ends_with(".experts.gate_up_proj") || name.ends_with(".experts.down_proj");
}

/// Splits "...experts.gate_up_proj" or "...experts.down_proj" into modules for the first `experts` experts.
StoredForm by_expert(const Naming& naming, const std::string& name, const Parameter& parameter,
                     int64_t experts) {
  const std::string start = name.substr(0, name.rfind('.'));
  const auto [gate, up, down] = naming.expert_modules;
  const auto modules = name.ends_with("gate_up_proj") ? std::vector{gate, up} : std::vector{down};
  StoredForm form;
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (const char* module : modules) {
      form.push_back({fmt::format("{}.{}.{}.weight", start, expert, module),
                      "",
                      {parameter.shape[1] / std::ssize(modules), parameter.shape[2]}});
    }
  }
  return form;
}

}  // namespace

StoredForm published_form(const Naming& naming, const Parameter& parameter) {
  const std::string name = naming.spellings(parameter.name).front();
  if (naming.splits_experts && holds_experts(name))
    return by_expert(naming, name, parameter, parameter.shape[0]);
  return {{name, "", parameter.shape}};
}

StoredForm find_form(const Naming& naming, const Parameter& parameter,
                     const std::function<bool(const std::string&)>& is_stored) {
  for (const std::string& name : naming.spellings(parameter.name)) {
    if (is_stored(name)) return {{name, "", parameter.shape}};
    if (holds_experts(name) && is_stored(by_expert(naming, name, parameter, 1).front().name))
      return by_expert(naming, name, parameter, parameter.shape[0]);
  }
  return {};
}

bool has_one_form(const Naming& naming, const Parameter& parameter) {
  return naming.spellings(parameter.name).size() == 1 && !holds_experts(parameter.name);
}

int64_t SourceTensors::carried_bytes() const {
  int64_t bytes = 0;
  for (const TensorInfo& tensor : carried) bytes += tensor.bytes();
  return bytes;
}

}  // namespace prefopt
