#pragma once

#include "model/loaded_model.h"
#include "model/weights/weight_files.h"
#include "support/tensors.h"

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
    for (const Parameter& each : copy.base.layout().parameters())
      copy.base.assign(each,
                       [&](const at::Tensor& values) { values.copy_(parameters.weight(each.name).value); });
    return copy;
  }

  ModelSpec spec;
  Parameters parameters;
  StoredType type = kFloat32;
};

/// Gemma 4 does not scale its scores. With norms of 1 they are so large that rounding changes the softmax.
inline void soften_scores(const Parameters& parameters) {
  for (const Parameter& each : parameters.layout().parameters()) {
    if (each.name.ends_with("q_norm.weight"))
      parameters.assign(each, [](const at::Tensor& values) { values.fill_(0.125); });
  }
}

}  // namespace prefopt::test
