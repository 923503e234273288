#pragma once

#include "config/choices.h"
#include "model/families/spec.h"

namespace prefopt {

/// Sets the spec's formats from `quantization_config`. Refuses all methods but bitsandbytes' 4 bits, MXFP4
/// and FP8.
void parse_quantization(ModelSpec& spec, const Json& config);

/// Applies `model.quantization`. NF4 leaves the weights that are stored in 4 bits as they are.
void choose_quantization(ModelSpec& spec, std::optional<Quantize> choice);

/// Returns the spec with the formats that its files really have, if it keeps the stored quantisation. Only
/// projections stay quantised.
ModelSpec with_stored_formats(ModelSpec spec, const QuantizedFormats& stored);

/// The elements of the largest weight that is decoded at once.
int64_t largest_decoded(const ModelSpec& spec, const Execution& execution);

}  // namespace prefopt
