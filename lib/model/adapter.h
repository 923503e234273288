#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "model/spec.h"
#include "params/parameters.h"

namespace prefopt {

/// Which modules have a LoRA update, and of what size and scale.
struct AdapterSpec {
  struct Module {
    std::string name;  ///< "model.layers.0.self_attn.q_proj"
    int64_t inputs;
    int64_t outputs;
    int64_t projection;  ///< a number that it shares with the modules that read the same input
    size_t block;        ///< an index into ModelSpec::blocks
  };

  int64_t rank = 0;
  double alpha = 0;
  bool rslora = false;
  double dropout = 0;
  std::vector<Module> modules;
  /// PEFT's keys that select those modules: `target_modules`, and any that narrow it.
  Json selection = Json::object();

  [[nodiscard]] double scale() const;
  /// Both factors of each module, under the names that PEFT saves. One projection's down factors are joined.
  [[nodiscard]] Layout layout() const;
  /// The factors a module at a time, which is the order of the fingerprints that checkpoints store.
  [[nodiscard]] Layout layout_by_module() const;
  /// The elements of a token in the bottlenecks of all modules.
  [[nodiscard]] int64_t bottleneck_size() const { return rank * std::ssize(modules); }
};

inline constexpr const char* kUpFactor = ".lora_B.weight";

/// The names of a module's factors: [rank, inputs] and [outputs, rank].
std::string down_factor(const std::string& module);
std::string up_factor(const std::string& module);

/// Every linear module of every layer, in order.
std::vector<AdapterSpec::Module> adaptable_modules(const ModelSpec& model);

/// The adapter that `lora` asks for. Refuses a target that the model does not have.
AdapterSpec new_adapter_spec(const LoraConfig& lora, const ModelSpec& model);

/// A LoRA adapter and its weights.
struct Adapter {
  Adapter(AdapterSpec its_spec, const at::TensorOptions& arithmetic, ShardSpec sharding = {});

  /// Initialises as PEFT does: uniform down factors and zero up factors, so the adapter changes nothing yet.
  void randomize(uint64_t seed) const;

  AdapterSpec spec;
  Parameters parameters;
};

}  // namespace prefopt
