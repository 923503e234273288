#include "saved/loader.h"

#include "model/families/quantization.h"
#include "train/dist/zero3.h"

namespace prefopt {

LoadedModel load_model(const ModelRecipe& recipe, const Placement& placement) {
  const auto& [backend, use, sharding, group] = placement;
  const ModelSpec spec =
      recipe.files != nullptr ? with_stored_formats(recipe.spec, recipe.files->formats()) : recipe.spec;
  LoadedModel model = recipe.adapter
                          ? LoadedModel(spec, recipe.adapter, backend, sharding, recipe.loaded_base)
                          : LoadedModel(spec, backend, use, sharding);
  if (group != nullptr) connect_shards(model.base, *group);
  if (recipe.read_base && !recipe.loaded_base) recipe.read_base(model.base);
  if (model.adapter && recipe.read_adapter) {
    recipe.read_adapter(model.adapter->parameters);
  } else if (model.adapter) {
    model.adapter->randomize(recipe.seed);
    model.adapter->copy_from(model.base);
  }
  return model;
}

}  // namespace prefopt
