#pragma once

#include <string>

namespace prefopt {

/// Writes the quickstart's config, its rows and the config's schema into a folder, and replaces nothing.
/// Returns a message that says what to do next.
std::string write_starter(const std::string& folder);

}  // namespace prefopt
