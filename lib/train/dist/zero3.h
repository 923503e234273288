#pragma once

#include "model/params/parameters.h"
#include "train/dist/group.h"

namespace prefopt {

/// Gives ZeRO-3 parameters their WeightGatherer, and leaves others alone. `group` must outlive them.
///
/// A layer's weights are all-gathered while the layer before it runs, and its gradients are reduce-scattered
/// while the next backward runs. The ranks vote before each pass. A rank that has no pass, or abandons its
/// own, still joins every collective and adds zeros.
void connect_shards(Parameters& parameters, Group& group);

}  // namespace prefopt
