#pragma once

#include <functional>

#include "model/loaded_model.h"
#include "model/weights/weight_files.h"
#include "train/dist/group.h"

// The one place where a model and its adapter get their memory and their weights.
namespace prefopt {

/// A model that is ready to be loaded.
struct ModelRecipe {
  using Reader = std::function<void(Parameters&)>;

  ModelSpec spec;
  /// The files, which decide the projections that stay quantised. Null for shards and random weights.
  const WeightFiles* files = nullptr;
  Reader read_base{};  ///< empty if a checkpoint is going to overwrite the weights
  std::optional<AdapterSpec> adapter{};
  Reader read_adapter{};  ///< empty for a new adapter, which is drawn from `seed`
  uint64_t seed = 0;
  std::optional<Parameters>
      loaded_base{};  ///< the frozen weights under `adapter`, if they are in memory already
};

/// The device, use and sharding that a model is loaded with.
struct Placement {
  ops::Backend backend;
  Parameters::Use use = Parameters::Use::frozen;  ///< with an adapter, only the adapter is trained
  ShardSpec sharding{};
  Group* group = nullptr;  ///< needed under ZeRO-3
};

LoadedModel load_model(const ModelRecipe& recipe, const Placement& placement);

}  // namespace prefopt
