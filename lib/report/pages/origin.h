#pragma once

#include "base/json/json.h"
#include "data/hub/model_source.h"

namespace prefopt {

/// Reads the front matter that a run's card inherits from its starting model and `adapter`, which may be
/// null. The keys are `base_model`, `license`, `license_name`, `license_link` and `datasets`, where known.
Json read_origin(const ModelSource& model, const ModelSource* adapter);

}  // namespace prefopt
