#pragma once

#include "data/generation.h"
#include "report/metrics/evaluation.h"
#include "report/run_results.h"

namespace prefopt {

AnswerFigures summarize_answers(std::span<const Generation> answers);
/// The figures in words. `metrics` is a stored AnswerFigures, with any judge's score beside it.
FactList describe_answers(const Json& metrics);

}  // namespace prefopt
