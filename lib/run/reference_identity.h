#pragma once

#include "run/run_settings.h"

namespace prefopt {

/// Returns a digest of everything that decides the exact bits of a reference's scores: the digests in
/// `weights`, this binary, the processor and the batching. The result is empty if the binary cannot be read.
/// `adapter` may be null. It is a collective.
std::string identify_reference(const Config& config, const RunSettings& settings, const ModelFolder& model,
                               const Json& weights, const Adapter* adapter, Group& group);

}  // namespace prefopt
