#pragma once

#include <optional>

#include "report/findings/run_record.h"

namespace prefopt {

/// A chart of one metric over the steps or the rounds.
struct Chart {
  struct Line {
    enum class Style : uint8_t { plain, faint, dotted };

    Series points;
    std::string colour;  ///< a CSS colour
    Style style;
    std::string dashes{};          ///< an SVG dash array, so that colour is not the only difference
    std::optional<double> best{};  ///< the step to put a ring around
  };
  /// A horizontal line at a value to compare with. Its label stands below the chart, where no curve can be.
  struct Level {
    double value;
    std::string label;
  };

  /// The chart as inline SVG, or empty if it has no points. A long line is downsampled by averaging.
  [[nodiscard]] std::string svg() const;

  std::string title;
  std::vector<Line> lines{};
  std::vector<Level> levels{};
  bool from_zero = false;
  bool is_share = false;  ///< whether the axis must stay within 0 and 1
  bool is_by_round = false;
};

}  // namespace prefopt
