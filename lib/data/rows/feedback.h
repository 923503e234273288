#pragma once

#include "data/rows/role_reader.h"

namespace prefopt {

/// Reads a score for each answer from the row's winner, thumb, ratings or ranks. Higher is better, and an
/// answer may have none. Without such a column, each answer beats the next.
std::vector<std::optional<double>> read_feedback(RoleReader& reader, size_t answers);

/// Maps a label or a score by `data.thumbs`: true for up, false for down, and nothing for neither.
std::optional<bool> thumb_by(const Thumbs& thumbs, const Json& value);

}  // namespace prefopt
