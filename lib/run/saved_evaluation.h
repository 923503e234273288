#pragma once

#include "report/summary.h"
#include "run/folder/run_folder.h"

namespace prefopt {

/// Replaces the metrics of the result and of `best/` with fp32 ones, if they had to be saved in fp32. A bf16
/// run evaluates rounded weights, which can hide much of the training. Only the first rank calls it.
void evaluate_saved_models(const RunFolder& folder, double epoch, Summary& summary);

}  // namespace prefopt
