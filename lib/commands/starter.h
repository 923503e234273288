#pragma once

#include <string>

namespace prefopt {

/// Writes the quickstart's config, its rows and the config's schema into a folder, and replaces nothing.
/// Returns what to do next, for people.
std::string write_starter(const std::string& folder);

}  // namespace prefopt
