#include "train/optim/state.h"

#include "model/ops/update/dynamic_map.h"

namespace prefopt {

std::vector<StateKind> moments_of(OptimizerKind optimizer) {
  static_assert(kAlignment % ops::kMomentBlock == 0);
  if (optimizer == OptimizerKind::sgd) return {};
  if (optimizer == OptimizerKind::adamw) return {{".exp_avg"}, {".exp_avg_sq"}};
  return {{".exp_avg", kUint8},
          {".exp_avg_sq", kUint8},
          {".exp_avg.absmax", kFloat32, ops::kMomentBlock},
          {".exp_avg_sq.absmax", kFloat32, ops::kMomentBlock}};
}

int64_t moment_bytes(OptimizerKind optimizer, int64_t elements) {
  int64_t bytes = 0;
  for (const StateKind& kind : moments_of(optimizer)) bytes += kind.bytes(elements);
  return bytes;
}

}  // namespace prefopt
