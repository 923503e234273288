#pragma once

#include "run/inputs/inputs.h"

namespace prefopt {

/// Reads `model.teacher_system`. Refuses a row that it cannot be put before.
TeacherPrompt read_teacher_prompt(const Config& config, const Inputs& inputs);

/// The tokens of a text that the teacher's context has room for, beside any system prompt.
int64_t room_of_teacher(const Inputs& inputs);

/// Refuses a teacher with other tokens or another stop token, or whose context is too short for the rows.
void check_teacher(const Inputs& inputs);

}  // namespace prefopt
