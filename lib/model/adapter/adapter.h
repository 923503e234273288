#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "config/config.h"
#include "model/families/spec.h"
#include "model/params/parameters.h"

namespace prefopt {

inline constexpr const char* kUpFactor = ".lora_B.weight";

/// Which modules have a LoRA update, and of what size and scale.
struct AdapterSpec {
  struct Module {
    /// The names of its factors: [rank, inputs] and [outputs, rank], with `rank` times the number of any
    /// experts.
    [[nodiscard]] std::string down_factor() const { return "base_model.model." + wrapper + ".lora_A.weight"; }
    [[nodiscard]] std::string up_factor() const { return "base_model.model." + wrapper + kUpFactor; }

    std::string name;    ///< "model.layers.0.self_attn.q_proj"
    std::string weight;  ///< the name of the base model's parameter
    int64_t inputs;
    int64_t outputs;
    int64_t projection;  ///< a number that it shares with the modules that read the same input
    size_t block;        ///< an index into ModelSpec::blocks
    int64_t experts;     ///< as in ProjectionSpec
    int64_t active;
    std::string wrapper = name;  ///< where PEFT puts its factors
  };

  /// A module that the adapter has a whole copy of, which is trained in place of the base model's.
  struct Copy {
    std::string name;  ///< "model.embed_tokens"
    std::string base;  ///< the name of the base model's parameter; the embedding's for a tied head
    std::vector<int64_t> shape;
    size_t block;
    TensorId tensor;

    /// The name under which PEFT saves it.
    [[nodiscard]] std::string parameter() const { return "base_model.model." + name + ".weight"; }
  };

  int64_t rank = 0;
  double alpha = 0;
  bool rslora = false;
  double dropout = 0;
  std::vector<Module> modules;
  /// PEFT's keys that select those modules: `target_modules`, `target_parameters`, and any that narrow it.
  Json selection = Json::object();
  std::vector<Copy> copies{};  ///< PEFT's `modules_to_save`, in the order of their blocks

  [[nodiscard]] double scale() const;
  /// Both factors of each module, under the names that PEFT saves. One projection's down factors are joined.
  [[nodiscard]] Layout layout() const;
  /// The factors a module at a time, which is the order of the fingerprints that checkpoints store.
  [[nodiscard]] Layout layout_by_module() const;
  /// The multiply-adds of one token with the factors.
  [[nodiscard]] int64_t factor_macs() const;
  /// The modules, by the names of their weights in the base model.
  [[nodiscard]] std::map<std::string, const Module*> modules_by_weight() const;
  [[nodiscard]] bool adapts_experts() const;
  /// Refuses dropout beside experts, as PEFT does.
  void check_dropout() const;
  /// The copy of the module whose weight is called that in a model, or null.
  [[nodiscard]] const Copy* copy_of(std::string_view weight) const;
  /// The elements of a token in the bottlenecks of all modules.
  [[nodiscard]] int64_t bottleneck_size() const;
};

/// Every linear module but the head and the routers, in order.
std::vector<AdapterSpec::Module> adaptable_modules(const ModelSpec& model);

/// The copies of those of the embedding and the head that `names` has, and of a reward model's head in any
/// case. Refuses a name that is neither.
std::vector<AdapterSpec::Copy> select_copies(const std::vector<std::string>& names, const ModelSpec& model);

/// The adapter that `lora` asks for. Refuses a target that the model does not have.
AdapterSpec new_adapter_spec(const LoraConfig& lora, const ModelSpec& model);

/// A LoRA adapter and its weights.
struct Adapter {
  Adapter(AdapterSpec its_spec, const at::TensorOptions& arithmetic, ShardSpec sharding = {});

  /// Initialises as PEFT does: uniform down factors and zero up factors, so the adapter changes nothing yet.
  void randomize(uint64_t seed) const;
  /// Starts each copy as the base model's module.
  void copy_from(const Parameters& base) const;

  /// What merging adds to a module's weight.
  [[nodiscard]] at::Tensor update_of(const AdapterSpec::Module& module) const;

  AdapterSpec spec;
  Parameters parameters;
};

}  // namespace prefopt
