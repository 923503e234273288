#pragma once

#include <string>

#include "report/findings/ranking.h"

namespace prefopt {

/// The parts of a page that cover all of its runs: a sorted table, a grid if two keys vary, and each warning
/// once.
std::string ranking_html(const Ranking& ranking);

}  // namespace prefopt
