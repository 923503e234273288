#pragma once

#include <functional>

#include "data/rows/counts.h"

// Checks that a template prints all of its input. The messages are rendered again with a mark in each piece,
// so the check works however the template trims, escapes or moves them.
namespace prefopt {

/// The error for a template that leaves out a part of a row. Its message advises another template.
class DroppedByTemplate : public InputError {
 public:
  using InputError::InputError;
};

using Render = std::function<std::string(const Json& messages, const Json& variables)>;

/// Checks the messages from `first` on, and the tools too if `first` is 0. Throws DroppedByTemplate for a
/// piece that is not printed. Missing tools, or reasoning before `first_answer`, only go into `findings`.
void check_render(const Render& render, Json messages, Json variables, size_t first, size_t first_answer,
                  RowFindings& findings);

}  // namespace prefopt
