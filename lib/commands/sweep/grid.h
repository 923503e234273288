#pragma once

#include <span>
#include <vector>

#include "base/json/json.h"
#include "base/os/files.h"
#include "config/config.h"

namespace prefopt {

/// One combination of a sweep's values.
struct GridPoint {
  std::string name;  ///< its folder within the sweep's
  Json settings;     ///< the value of each key that varies
  Config config;
};

/// The runs of a sweep.
struct Grid {
  static constexpr size_t kMostRuns = 1000;

  /// Reads the config with each combination. `KEY=[A,B]` varies a key, and any other `KEY=VALUE` holds for
  /// all runs.
  Grid(const fs::path& config, std::span<const std::string> assignments);

  std::string folder;  ///< `output.dir`
  std::vector<GridPoint> points;
  int workers = 1;  ///< the workers that this command has started on one machine
};

}  // namespace prefopt
