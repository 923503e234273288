#pragma once

#include "model/families/spec.h"

namespace prefopt {

/// Adds the layers that a config describes to `model`, with their blocks and shared RoPEs. `config` comes
/// from with_defaults(). See parse_model_spec() for `max_length`.
void add_layers(ModelSpec& model, const Json& config, int64_t max_length);

}  // namespace prefopt
