#pragma once

#include "report/findings/run_record.h"
#include "report/metrics/evaluation.h"

// A run described as labels and values, for its report and its model card.
namespace prefopt {

/// A run's objective, steps, cost and privacy.
FactList describe_run(const RunRecord& run);

/// The rows that were read, dropped and cut.
FactList describe_data(const RunRecord& run);

/// The config keys that affect the result and are not at their defaults.
FactList describe_settings(const RunRecord& run);

/// Several lists side by side. A row has a label and one cell for each list, which may be empty.
using Table = std::vector<std::vector<std::string>>;
Table tabulate(std::span<const FactList> columns);

}  // namespace prefopt
