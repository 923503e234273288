#pragma once

#include "train/dist/group.h"

namespace prefopt {

/// Checks that the JSON object `facts` is the same on every rank. If not, every rank throws an InputError
/// that names a rank that differs from the majority, and the first differing key.
void require_agreement(Group& group, const Json& facts);

/// A collective. Adds every rank's warnings to every rank's WarningLog.
void gather_warnings(Group& group);

}  // namespace prefopt
