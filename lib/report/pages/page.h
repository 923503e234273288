#pragma once

#include "report/findings/run_record.h"

namespace prefopt {

inline constexpr std::string_view kPageSignature = "<!doctype html>\n<!-- A report by prefopt. -->\n";

/// One HTML page on a run, or on several side by side. It has no script, and loads nothing.
std::string report_page(std::span<const RunRecord> runs);

}  // namespace prefopt
