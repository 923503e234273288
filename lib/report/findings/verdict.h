#pragma once

#include <string>

#include "report/findings/run_record.h"

namespace prefopt {

/// Whether a run made its model better, in three clauses.
struct Verdict {
  [[nodiscard]] std::string sentence() const;

  std::string outcome;  ///< such as "the model got better"
  std::string evidence;
  std::string advice;
  bool is_better = false;
};

Verdict judge_run(const RunRecord& run);

}  // namespace prefopt
