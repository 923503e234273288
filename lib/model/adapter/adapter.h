#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "config/config.h"
#include "model/families/spec.h"
#include "model/params/parameters.h"

namespace prefopt {

inline constexpr const char* kUpFactor = ".lora_B.weight";

/// A LoRA adapter without its weights: the adapted modules, the rank and the scale.
struct AdapterSpec {
  struct Module {
    /// The factors' names. Their shapes are [rank, inputs] and [outputs, rank]. For experts, the rank is
    /// multiplied by their number.
    [[nodiscard]] std::string down_factor() const { return "base_model.model." + wrapper + ".lora_A.weight"; }
    [[nodiscard]] std::string up_factor() const { return "base_model.model." + wrapper + kUpFactor; }

    std::string name;    ///< "model.layers.0.self_attn.q_proj"
    std::string weight;  ///< the name of the base model's parameter
    int64_t inputs;
    int64_t outputs;
    int64_t projection;  ///< an id shared by the modules that read the same input
    size_t block;        ///< an index into ModelSpec::blocks
    int64_t experts;     ///< this and the next two are copied from the ProjectionSpec
    int64_t active;
    bool is_transposed;
    std::string wrapper = name;  ///< the module under which PEFT saves the factors
  };

  /// A module that the adapter copies whole, and trains in place of the base model's.
  struct Copy {
    std::string name;  ///< "model.embed_tokens"
    std::string base;  ///< the name of the base model's parameter; the embedding's for a tied head
    std::vector<int64_t> shape;
    size_t block;
    TensorId tensor;

    /// The name under which PEFT saves the copy.
    [[nodiscard]] std::string parameter() const { return "base_model.model." + name + ".weight"; }
  };

  int64_t rank = 0;
  double alpha = 0;
  bool rslora = false;
  double dropout = 0;
  std::vector<Module> modules;
  /// The PEFT config keys that select `modules`: `target_modules`, `target_parameters` and any filters.
  Json selection = Json::object();
  std::vector<Copy> copies{};  ///< PEFT's `modules_to_save`, in the order of their blocks

  [[nodiscard]] double scale() const;
  /// The layout of all factors, under PEFT's names. The down factors of one projection are joined.
  [[nodiscard]] Layout layout() const;
  /// The layout with no joined factors. The fingerprints in checkpoints follow this order.
  [[nodiscard]] Layout layout_by_module() const;
  /// The multiply-adds of one token with the factors.
  [[nodiscard]] int64_t factor_macs() const;
  /// The modules, by the names of their weights in the base model.
  [[nodiscard]] std::map<std::string, const Module*> modules_by_weight() const;
  [[nodiscard]] bool adapts_experts() const;
  /// Refuses dropout if experts are adapted, as PEFT does.
  void check_dropout() const;
  /// Returns the copy whose weight has that name in a model, or null.
  [[nodiscard]] const Copy* copy_of(std::string_view weight) const;
  /// The LoRA bottleneck elements of one token, summed over all modules.
  [[nodiscard]] int64_t bottleneck_size() const;
};

/// Returns every linear module except the head and the routers, in order.
std::vector<AdapterSpec::Module> adaptable_modules(const ModelSpec& model);

/// Returns a copy of the embedding, the head or both, as `names` asks. A reward head is always copied.
/// Refuses any other name.
std::vector<AdapterSpec::Copy> select_copies(const std::vector<std::string>& names, const ModelSpec& model);

/// Returns the adapter that `lora` asks for. Refuses a target that the model does not have.
AdapterSpec new_adapter_spec(const LoraConfig& lora, const ModelSpec& model);

/// A LoRA adapter and its weights.
struct Adapter {
  Adapter(AdapterSpec its_spec, const at::TensorOptions& arithmetic, ShardSpec sharding = {});

  /// Initialises as PEFT does: uniform down factors and zero up factors, so the adapter changes nothing yet.
  void randomize(uint64_t seed) const;
  /// Initialises each copied module from the base model.
  void copy_from(const Parameters& base) const;

  /// Returns the update that merging adds to a module's weight.
  [[nodiscard]] at::Tensor update_of(const AdapterSpec::Module& module) const;

  AdapterSpec spec;
  Parameters parameters;
};

}  // namespace prefopt
