#pragma once

#include <string>
#include <vector>

#include "model/params/layout.h"

namespace prefopt {

/// Linear modules that read one input, and so run as one GEMM. Each module is a LoRA target.
struct ProjectionSpec {
  struct Module {
    std::string name;  ///< within its block: "self_attn.q_proj"
    int64_t outputs;
  };

  std::vector<Module> modules;
  int64_t inputs = 0;
  bool biased = false;
  int64_t experts = 0;  ///< above 0, its one module has a matrix for each of this many
  int64_t active = 1;   ///< how many of those a token goes through

  [[nodiscard]] int64_t outputs() const;
  /// The name of a module's weight, within its block. That of experts is a bare parameter in transformers.
  [[nodiscard]] std::string weight_of(const Module& module) const {
    return experts > 0 ? module.name : module.name + ".weight";
  }
};

/// How a part of a model asks for a weight that it has declared.
enum class TensorId : uint16_t {};
enum class ProjectionId : uint16_t {};

/// The parameters that are used together, and so are borrowed together: the embedding's, a layer's or the
/// head's. Each part of a model declares its own here, in the order of their use.
class Block {
 public:
  /// `prefix` starts the Hugging Face name of each parameter: "model.layers.3."
  explicit Block(std::string prefix) : prefix_(std::move(prefix)) {}

  TensorId add_tensor(const std::string& name, std::vector<int64_t> shape, Parameter::Kind kind,
                      bool starts_at_one = false);
  /// Uses a parameter of an earlier block, by its whole name.
  TensorId add_tied_tensor(const std::string& whole_name);
  ProjectionId add_projection(const ProjectionSpec& projection);

  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  /// The whole name of each tensor, by TensorId.
  [[nodiscard]] const std::vector<std::string>& tensors() const { return tensors_; }
  [[nodiscard]] const std::vector<ProjectionSpec>& projections() const { return projections_; }
  void add_to(Layout& layout) const;

 private:
  std::string prefix_;
  std::vector<std::string> tensors_;
  std::vector<ProjectionSpec> projections_;
  std::vector<std::vector<Parameter>> groups_;  ///< each is stored with no gap
};

}  // namespace prefopt
