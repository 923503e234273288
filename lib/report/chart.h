#pragma once

#include "report/run_record.h"

namespace prefopt {

/// One metric over the steps.
struct Chart {
  struct Line {
    enum class Style : uint8_t { plain, faint, dotted };

    Series points;
    std::string colour;  ///< CSS
    Style style;
  };
  /// A value to compare with.
  struct Level {
    double value;
    std::string label;
  };

  /// Inline SVG of a bounded size: a long line is drawn as the means of stretches. Empty with no points.
  [[nodiscard]] std::string svg() const;

  std::string title;
  std::vector<Line> lines{};
  std::vector<Level> levels{};
  bool from_zero = false;
};

}  // namespace prefopt
