#include "model/layers/block.h"

namespace prefopt {

int64_t ProjectionSpec::outputs() const {
  int64_t count = 0;
  for (const Module& module : modules) count += module.outputs;
  return count;
}

TensorId Block::add_tensor(const std::string& name, std::vector<int64_t> shape, Parameter::Kind kind,
                           bool starts_at_one) {
  groups_.push_back({{prefix_ + name, std::move(shape), kind, 0, starts_at_one}});
  return add_tied_tensor(prefix_ + name);
}

TensorId Block::add_tied_tensor(const std::string& whole_name) {
  tensors_.push_back(whole_name);
  return static_cast<TensorId>(tensors_.size() - 1);
}

ProjectionId Block::add_projection(const ProjectionSpec& projection) {
  std::vector<Parameter> weights;
  std::vector<Parameter> biases;
  for (const ProjectionSpec::Module& module : projection.modules) {
    std::vector<int64_t> shape{module.outputs, projection.inputs};
    if (projection.experts > 0) shape.insert(shape.begin(), projection.experts);
    if (projection.is_transposed) std::swap(shape[1], shape[2]);
    weights.push_back({prefix_ + projection.weight_of(module), shape, Parameter::Kind::matrix});
    if (projection.biased)
      biases.push_back({prefix_ + module.name + ".bias", {module.outputs}, Parameter::Kind::bias});
  }
  groups_.insert(groups_.end(), {weights, biases});
  projections_.push_back(projection);
  return static_cast<ProjectionId>(projections_.size() - 1);
}

void Block::add_to(Layout& layout) const {
  for (const std::vector<Parameter>& group : groups_) layout.add_joined(group);
}

}  // namespace prefopt
