#pragma once

#include "report/metrics/evaluation.h"
#include "run/online/episode_sampler.h"
#include "run/teacher.h"
#include "train/infer/scoring.h"
#include "train/objective/objective.h"

namespace prefopt {

/// A sample as the teacher can read it. It ends at any id from the padding of the student's vocabulary.
Answer readable_part(const Episode& episode, const Teacher& teacher);

/// Samples the held-out prompts with `scorer`'s student, and compares it with the teacher on those answers.
/// Each result is a prompt's, with a `loss` whose mean is `eval_loss`. It is a collective.
Evaluation evaluate_student(const Dataset& data, const EpisodeSampler& sampler, const Objective& objective,
                            Teacher& teacher, Scorer& scorer);

}  // namespace prefopt
