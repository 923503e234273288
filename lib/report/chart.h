#pragma once

#include "report/run_record.h"

namespace prefopt {

/// A chart of one metric over the steps.
struct Chart {
  struct Line {
    enum class Style : uint8_t { plain, faint, dotted };

    Series points;
    std::string colour;  ///< a CSS colour
    Style style;
  };
  /// A horizontal line at a value to compare with.
  struct Level {
    double value;
    std::string label;
  };

  /// The chart as inline SVG; empty with no points. A long line is averaged in stretches to bound the size.
  [[nodiscard]] std::string svg() const;

  std::string title;
  std::vector<Line> lines{};
  std::vector<Level> levels{};
  bool from_zero = false;
};

}  // namespace prefopt
