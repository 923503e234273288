#pragma once

#include "run/run_settings.h"

namespace prefopt {

/// A digest of all that decides the bits of a reference's scores: the digests of its `weights`, this binary,
/// the processor, and how the work is cut. `adapter` may be null. It is a collective. Empty if the binary
/// cannot be read.
std::string identify_reference(const Config& config, const RunSettings& settings, const ModelFolder& model,
                               const Json& weights, const Adapter* adapter, Group& group);

}  // namespace prefopt
