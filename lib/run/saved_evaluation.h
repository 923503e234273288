#pragma once

#include "report/summary.h"
#include "run/folder/run_folder.h"

namespace prefopt {

/// A bf16 run evaluates its weights rounded to bf16. Where it has saved them in fp32, because that rounding
/// undoes much of the training, this replaces its figures with those of the saved model. It does the same for
/// `best/`. Only the first rank calls it.
void evaluate_saved_models(const RunFolder& folder, double epoch, Summary& summary);

}  // namespace prefopt
