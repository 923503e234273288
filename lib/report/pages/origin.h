#pragma once

#include "base/json/json.h"
#include "data/hub/model_source.h"

namespace prefopt {

/// What a model card inherits from the model and the adapter that its run starts from, under the keys of the
/// front matter: `base_model`, `license`, `license_name`, `license_link` and `datasets`. Each is absent if it
/// is unknown. `adapter` may be null.
Json read_origin(const ModelSource& model, const ModelSource* adapter);

}  // namespace prefopt
