#pragma once

#include <functional>

#include "data/rows/counts.h"

// Whether a template prints all that it is given. The messages are rendered once more with a mark in each of
// their pieces, so the check holds however the template trims, escapes or moves them.
namespace prefopt {

/// The template leaves out a part of a row. The message advises another template.
class DroppedByTemplate : public InputError {
 public:
  using InputError::InputError;
};

using Render = std::function<std::string(const Json& messages, const Json& variables)>;

/// Checks the messages from `first` on, and with `first` at 0 the tools too. Throws DroppedByTemplate for a
/// piece that is not printed. The reasoning of the messages before `first_answer`, and the tools, are only
/// remarked on.
void check_render(const Render& render, Json messages, Json variables, size_t first, size_t first_answer,
                  RowFindings& findings);

}  // namespace prefopt
