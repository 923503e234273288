#pragma once

#include <ostream>

#include "model/spec.h"
#include "ops/backend.h"
#include "train/selftest/checks.h"

namespace prefopt {

/// Compares every kernel, attention and a whole planned step with the plain path on the CPU, in both
/// precisions, and prints a table. With `bandwidth`, also times the memory-bound kernels beside a copy.
/// Returns whether all agree.
bool print_selftest(std::ostream& out, ops::Backend backend, bool bandwidth);

/// The rows of that table for these checks. One that throws gets a row with its error, and the rest still
/// run.
bool print_checks(std::ostream& out, ops::Backend backend, const std::vector<selftest::Check>& checks,
                  bool bandwidth);

struct SelftestChoices {
  bool kernels = true;
  bool collectives = true;
  bool bandwidth = false;
};

/// `prefopt selftest`: that table on each GPU, or on each machine's CPU, and then the collectives among their
/// ranks. Only the first rank prints. Throws a RunError if a check fails.
void run_selftest(std::ostream& out, Config config, SelftestChoices choices);

/// The quick form, in the run's own precision and with its model's heads. Throws a RunError with advice, so
/// that a wrong kernel never spoils a model.
void require_sound(const ops::Backend& backend, bool compile, const ModelSpec& model);

}  // namespace prefopt
