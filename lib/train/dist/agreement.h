#pragma once

#include "train/dist/group.h"

namespace prefopt {

/// Checks that `facts`, a JSON object, is the same on every rank. If it is not, every rank throws an
/// InputError that names a rank which differs from the most, and the first fact in which it does.
void require_agreement(Group& group, const Json& facts);

/// A collective. Adds every rank's warnings to every rank's WarningLog.
void gather_warnings(Group& group);

}  // namespace prefopt
