#pragma once

#include "model/loaded_model.h"
#include "support/tensors.h"
#include "weights/weight_files.h"

namespace prefopt::test {

/// A model folder, loaded.
struct Model {
  explicit Model(const std::string& folder = kTinyModel)
      : spec(parse_model_spec(read_json_object(fs::path(folder) / "config.json"))),
        parameters(spec.layout()) {
    const WeightFiles files(ModelSource(folder, "main", {}), spec.layout());
    files.read_all(parameters);
    type = files.type();
  }

  /// A copy to train, as one of several ranks.
  [[nodiscard]] LoadedModel to_train(ShardSpec sharding) const {
    LoadedModel copy(spec, std::nullopt, {}, sharding);
    copy.base.values().narrow(0, 0, spec.layout().size()).copy_(parameters.values());
    return copy;
  }

  ModelSpec spec;
  Parameters parameters;
  StoredType type = kFloat32;
};

}  // namespace prefopt::test
