#pragma once

#include "model/families/spec.h"

namespace prefopt {

/// Adds to a model the layers that its config describes, with their blocks and all that they share. `config`
/// is from with_defaults(), and `max_length` is as for parse_model_spec().
void add_layers(ModelSpec& model, const Json& config, int64_t max_length);

}  // namespace prefopt
