#pragma once

#include <array>

#include "config/config.h"
#include "config/options/value_types.h"

namespace prefopt {

/// Each Role's key in `data.columns`.
inline constexpr auto kRoleNames = std::to_array<std::string_view>(
    {"prompt", "chosen", "rejected", "system", "history", "tools", "a", "b", "winner", "edit", "completion",
     "label", "score", "answers", "scores", "ranks", "weight", "margin"});
inline std::string_view name_of(Role role) { return kRoleNames.at(static_cast<size_t>(role)); }

// The structured values of the `data` section.

ValueType<Columns> columns();
ValueType<WinnerValues> winner_values();
ValueType<Thumbs> thumbs();
ValueType<Filter> filter();

/// The type of `data.max_length`, in which `auto` is DataConfig::kAutoLength.
ValueType<int64_t> length_limit();
/// The type of a map of a chat template's variables, which is held as JSON.
ValueType<std::string> template_arguments();
/// The type of a source or a list of sources; null is none. A wrong entry in a map throws an InputError.
ValueType<std::vector<Source>> sources();

}  // namespace prefopt
