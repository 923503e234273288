#pragma once

#include <string_view>

namespace prefopt {

/// Whether a text starts with a date in the form 2026-12-31, and goes on with a time or ends there.
bool is_iso_date(std::string_view text);

/// Compares two ISO 8601 dates as far as both go, so a day equals any time on it. Time zones are not
/// converted. The result is below 0 if the first is the earlier, and above 0 if it is the later.
int compare_dates(std::string_view first, std::string_view second);

}  // namespace prefopt
