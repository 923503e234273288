#pragma once

#include "data/generation.h"
#include "report/metrics/evaluation.h"
#include "report/run_results.h"

namespace prefopt {

AnswerFigures summarize_answers(std::span<const Generation> answers);
/// Labels and formats the figures. `metrics` is a stored AnswerFigures, which may also hold a judge's score.
FactList describe_answers(const Json& metrics);

}  // namespace prefopt
