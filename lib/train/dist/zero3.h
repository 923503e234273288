#pragma once

#include "model/params/parameters.h"
#include "train/dist/group.h"

namespace prefopt {

/// Gives fully sharded parameters their WeightGatherer over the group, which must outlive them. Does nothing
/// to others.
///
/// A layer's weights are all-gathered while the layer before it runs, and its gradients are reduce-scattered
/// while the next one's backward runs. The ranks vote before each pass. One that has no pass, or abandons its
/// own, still calls each collective of the others', and adds zeros.
void connect_shards(Parameters& parameters, Group& group);

}  // namespace prefopt
