#pragma once

#include "data/rows/role_reader.h"

namespace prefopt {

/// A score for each of a row's answers, higher for the better, from its winner, thumb, ratings or ranks. An
/// answer may have none. Without such a column, each answer beats the next.
std::vector<std::optional<double>> read_feedback(RoleReader& reader, size_t answers);

/// Whether `data.thumbs` calls a label or a score a thumbs-up or a thumbs-down. Nothing if it calls it
/// neither.
std::optional<bool> thumb_by(const Thumbs& thumbs, const Json& value);

}  // namespace prefopt
