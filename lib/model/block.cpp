#include "model/block.h"

namespace prefopt {

int64_t ProjectionSpec::outputs() const {
  int64_t count = 0;
  for (const Module& module : modules) count += module.outputs;
  return count;
}

TensorId Block::add_tensor(const std::string& name, std::vector<int64_t> shape, Parameter::Kind kind) {
  groups_.push_back({{prefix_ + name, std::move(shape), kind}});
  return add_tied_tensor(prefix_ + name);
}

TensorId Block::add_tied_tensor(const std::string& whole_name) {
  tensors_.push_back(whole_name);
  return static_cast<TensorId>(tensors_.size() - 1);
}

ProjectionId Block::add_projection(const ProjectionSpec& projection) {
  std::vector<Parameter> weights;
  std::vector<Parameter> biases;
  for (const auto& [name, outputs] : projection.modules) {
    weights.push_back({prefix_ + name + ".weight", {outputs, projection.inputs}, Parameter::Kind::matrix});
    if (projection.biased) biases.push_back({prefix_ + name + ".bias", {outputs}, Parameter::Kind::bias});
  }
  groups_.insert(groups_.end(), {weights, biases});
  projections_.push_back(projection);
  return static_cast<ProjectionId>(projections_.size() - 1);
}

void Block::add_to(Layout& layout) const {
  for (const std::vector<Parameter>& group : groups_) layout.add_joined(group);
}

}  // namespace prefopt
