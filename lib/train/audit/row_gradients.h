#pragma once

#include "data/batch/collator.h"
#include "model/loaded_model.h"

namespace prefopt {

/// Returns a sketch of each example's gradient, [examples, width], on the host. Each has a length of 1, and
/// their dot products are close to those of the gradients.
///
/// The gradient is that of the better answers' scores less the worse ones', or of a single answer's score. It
/// is taken for the model's adapter, which gets `slots` per-sample gradients.
at::Tensor sketch_gradients(LoadedModel& model, const MemoryOptions& memory, const Collator& collator,
                            std::span<Example> examples, int64_t slots, int64_t width);

}  // namespace prefopt
