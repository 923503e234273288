#pragma once

#include <string>
#include <vector>

#include "model/params/layout.h"

namespace prefopt {

/// Linear modules that read one input, and so run as one GEMM. Each module is a LoRA target.
struct ProjectionSpec {
  struct Module {
    std::string name;  ///< the name within the block: "self_attn.q_proj"
    int64_t outputs;
  };

  std::vector<Module> modules;
  int64_t inputs = 0;
  bool biased = false;
  int64_t experts = 0;         ///< the number of experts; if above 0, the only module has a matrix for each
  int64_t active = 1;          ///< the number of experts that a token goes through
  bool is_transposed = false;  ///< whether the experts' parameter is [experts, in, out]

  [[nodiscard]] int64_t outputs() const;
  /// The name of a module's weight within the block. In transformers, that of experts has no ".weight".
  [[nodiscard]] std::string weight_of(const Module& module) const {
    return experts > 0 ? module.name : module.name + ".weight";
  }
};

/// The handles with which a part of a model looks up the weights that it has declared.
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
  /// Refers to a parameter of an earlier block, by its full name.
  TensorId add_tied_tensor(const std::string& whole_name);
  ProjectionId add_projection(const ProjectionSpec& projection);

  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  /// The full name of each tensor, indexed by TensorId.
  [[nodiscard]] const std::vector<std::string>& tensors() const { return tensors_; }
  [[nodiscard]] const std::vector<ProjectionSpec>& projections() const { return projections_; }
  void add_to(Layout& layout) const;

 private:
  std::string prefix_;
  std::vector<std::string> tensors_;
  std::vector<ProjectionSpec> projections_;
  std::vector<std::vector<Parameter>> groups_;  ///< the parameters of a group are stored with no gap
};

}  // namespace prefopt
