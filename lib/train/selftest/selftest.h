#pragma once

#include <ostream>

#include "model/families/spec.h"
#include "model/ops/backend.h"
#include "train/selftest/checks.h"

namespace prefopt {

/// Compares every kernel, attention and a whole CUDA graph step with the plain version on the CPU, in both
/// precisions, and prints a table. With `bandwidth`, also times the memory-bound kernels beside a copy.
/// Returns whether all agree.
bool print_selftest(std::ostream& out, ops::Backend backend, bool bandwidth);

/// Runs `checks` and prints a table row for each. A check that throws shows its error, and the rest still
/// run. Returns whether all agree.
bool print_checks(std::ostream& out, ops::Backend backend, const std::vector<selftest::Check>& checks,
                  bool bandwidth);

struct SelftestChoices {
  bool kernels = true;
  bool collectives = true;
  bool bandwidth = false;
};

/// `prefopt selftest`: checks the kernels on each GPU, or on each machine's CPU, and then the collectives
/// among the ranks. Only the first rank prints. Throws a RunError if a check fails.
void run_selftest(std::ostream& out, Config config, SelftestChoices choices);

/// A quick self-test, in the run's own precision and with its model's heads. Throws a RunError with advice,
/// so that a wrong kernel never spoils a model. `training.offload` must be decided.
void check_kernels(const ops::Backend& backend, const Config& config, const ModelSpec& model);

}  // namespace prefopt
