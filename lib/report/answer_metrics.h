#pragma once

#include "data/generation.h"
#include "report/evaluation.h"

namespace prefopt {

/// The figures of some answers that need no judge:
/// - `length`: the mean number of tokens, with any stop token;
/// - `stop_share`: the share that end by themselves;
/// - `repetition`: the mean share of an answer's 4-grams of tokens that occur earlier in it;
/// - `same_opening`: the share that begin with the commonest first four tokens.
Json summarize_answers(std::span<const Generation> answers);

Findings describe_answers(const Json& metrics);

}  // namespace prefopt
