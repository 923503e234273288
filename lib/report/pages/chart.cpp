#include "report/pages/chart.h"

#include <cmath>
#include <limits>

#include "report/pages/html.h"

namespace prefopt {
namespace {

constexpr double kWidth = 360;
constexpr double kHeight = 190;
constexpr double kLeft = 56;
constexpr double kRight = kWidth - 12;
constexpr double kTop = 8;
constexpr double kBottom = kHeight - 22;

/// Maps values to pixels.
struct Axis {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  double tick = 1;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  /// Sets `tick` to 1, 2 or 5 times a power of ten, for about four intervals.
  void choose_tick() {
    if (high - low <= 1e-6 * std::abs(high) + 1e-30) {
      const double margin = high == 0 ? 1 : std::max(std::abs(high) / 10, 1e-30);
      high += margin;
      low -= low == 0 ? 0 : margin;
    }
    const double rough = (high - low) / 4;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    tick = power;
    for (const auto& [above, factor] : {std::pair{1.5, 2}, {3.5, 5}, {7.5, 10}}) {
      if (rough > above * power) tick = factor * power;
    }
  }

  void widen_to_ticks() {
    low = std::floor(low / tick + 1e-9) * tick;
    high = std::ceil(high / tick - 1e-9) * tick;
  }

  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> values;
    for (int64_t index = std::llround(std::ceil(low / tick - 1e-6));
         static_cast<double>(index) <= high / tick + 1e-6; ++index)
      values.push_back(static_cast<double>(index) * tick);
    return values;
  }

  [[nodiscard]] double place(double value, double from, double to) const {
    return std::lerp(from, to, (value - low) / (high - low));
  }
};

Series downsampled(Series points) {
  constexpr size_t kMostPoints = 300;
  std::erase_if(points, [](const Point& point) {
    const bool is_drawable = std::abs(point.value) < 1e100 && std::abs(point.step) < 1e15;  // false for NaN
    return !is_drawable;
  });
  const size_t stride = (points.size() + kMostPoints - 1) / kMostPoints;
  Series means;
  for (size_t first = 0; first < points.size(); first += stride) {
    const auto part = std::span(points).subspan(first, std::min(stride, points.size() - first));
    const auto count = static_cast<double>(part.size());
    Point& mean = means.emplace_back();
    for (const auto& [step, value] : part) mean = {mean.step + step / count, mean.value + value / count};
  }
  return means;
}

/// A tick's value as text that is short enough for the margin.
std::string tick_label(double value) {
  for (const auto& [unit, suffix] : {std::pair{1e6, "M"}, {1e3, "k"}}) {
    if (std::abs(value) >= 10 * unit && std::abs(value) < 1e10)
      return fmt::format("{:.5g}{}", value / unit, suffix);
  }
  return replace_all(fmt::format("{:.5g}", value), "e-0", "e-");
}

struct Canvas {
  Axis steps;
  Axis values;
  std::string_view unit;

  [[nodiscard]] double x(double step) const { return steps.place(step, kLeft, kRight); }
  [[nodiscard]] double y(double value) const { return values.place(value, kBottom, kTop); }

  [[nodiscard]] std::string rule(double value, const char* kind) const {
    return fmt::format(R"(<path class="{}" d="M{} {:.1f}H{}"/>)", kind, kLeft, y(value), kRight);
  }

  [[nodiscard]] std::string grid() const {
    std::string svg;
    for (const double value : values.ticks()) {
      svg += rule(value, "grid") + fmt::format(R"(<text x="{}" y="{:.1f}" text-anchor="end">{}</text>)",
                                               kLeft - 5, y(value) + 3.5, tick_label(value));
    }
    for (const double step : steps.ticks())
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{:.0f}</text>)", x(step),
                         kHeight - 6, step);
    return svg;
  }

  [[nodiscard]] std::string draw(const Chart::Line& line) const {
    using enum Chart::Line::Style;
    constexpr size_t kMostDots = 40;
    std::string svg = fmt::format(
        R"(<g class="line{}" style="color:{}"><polyline stroke-dasharray="{}" points=")",
        line.style == faint ? " faint" : "", line.colour, line.dashes.empty() ? "none" : line.dashes);
    for (const auto& [step, value] : line.points) svg += fmt::format("{:.1f},{:.1f} ", x(step), y(value));
    svg += R"("/>)";
    if (line.points.size() > (line.style == dotted ? kMostDots : 1)) return svg + "</g>";
    for (const auto& [step, value] : line.points) {
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{} {:.0f}: {:.5g}</title></circle>)",
                         x(step), y(value), unit, step, value);
    }
    return svg + "</g>";
  }

  [[nodiscard]] std::string ring(const Chart::Line& line) const {
    if (!line.best) return "";
    const auto [step, value] = std::ranges::min(
        line.points, {}, [best = *line.best](const Point& point) { return std::abs(point.step - best); });
    return fmt::format(
        R"(<circle class="best" cx="{:.1f}" cy="{:.1f}" r="6.5"><title>the best step, {:.0f}</title></circle>)",
        x(step), y(value), *line.best);
  }
};

}  // namespace

std::string Chart::svg() const {
  std::vector<Line> drawn;
  Canvas canvas{{}, {}, is_by_round ? "round" : "step"};
  for (Line line : lines) {
    line.points = downsampled(std::move(line.points));
    for (const auto& [step, value] : line.points) {
      canvas.steps.include(step);
      canvas.values.include(value);
    }
    if (!line.points.empty()) drawn.push_back(std::move(line));
  }
  if (drawn.empty()) return "";
  canvas.steps.include(is_by_round ? 1 : 0);
  canvas.steps.choose_tick();
  canvas.steps.tick = std::max(canvas.steps.tick, 1.0);
  if (from_zero) canvas.values.include(0);
  for (const Level& level : levels) canvas.values.include(level.value);
  canvas.values.choose_tick();
  canvas.values.widen_to_ticks();
  if (is_share && canvas.values.low < 1 && canvas.values.high > 0) {
    canvas.values.low = std::max(canvas.values.low, 0.0);
    canvas.values.high = std::min(canvas.values.high, 1.0);
  }

  constexpr double kLegendHeight = 16;
  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{} by {}">{})", kWidth,
                                kHeight + kLegendHeight * static_cast<double>(levels.size()),
                                escape_html(title), canvas.unit, canvas.grid());
  for (double y = kHeight - 6; const auto& [value, label] : levels) {
    y += kLegendHeight;
    svg += canvas.rule(value, "level") +
           fmt::format(R"(<path class="level" d="M{} {}h25"/><text x="{}" y="{}">{}</text>)", kLeft, y - 4,
                       kLeft + 30, y, escape_html(label));
  }
  for (const Line& line : drawn) svg += canvas.draw(line);
  for (const Line& line : drawn) svg += canvas.ring(line);
  return svg + "</svg>";
}

}  // namespace prefopt
