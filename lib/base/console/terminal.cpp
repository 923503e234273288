#include "base/console/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/os/machine.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

int64_t cells_of(std::string_view text) {
  int64_t cells = 0;
  for (const std::string_view character : split_characters(text))
    cells += utf8proc_charwidth(static_cast<utf8proc_int32_t>(first_character(character).code));
  return cells;
}

/// Wraps `text` into lines of `width` cells, breaking at spaces where it can.
std::vector<std::string> wrap(std::string_view text, int64_t width) {
  const std::string shown = replace_all(printable(text), "\t", "    ");
  std::vector<std::string> lines(1);
  for (const std::string_view character : split_characters(shown)) {
    const bool is_full = cells_of(lines.back()) + cells_of(character) > width;
    if (character == "\n" || (is_full && character == " ")) {
      lines.emplace_back();
      continue;
    }
    if (is_full) {
      std::string& line = lines.back();
      const size_t space = line.rfind(' ');
      std::string word = space == std::string::npos || space == 0 ? "" : line.substr(space + 1);
      line.resize(line.size() - word.size());
      lines.push_back(std::move(word));
    }
    lines.back() += character;
  }
  return lines;
}

}  // namespace

bool is_terminal(int descriptor) { return ::isatty(descriptor) == 1 && environment("TERM") != "dumb"; }

int64_t terminal_columns(int descriptor, int64_t fallback) {
  winsize size{};
  return ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : fallback;
}

std::string coloured(std::string_view text, Colour colour, int descriptor) {
  if (!is_terminal(descriptor) || environment("NO_COLOR")) return std::string(text);
  return fmt::format("\x1b[1;{}m{}\x1b[0m", static_cast<int>(colour), text);
}

std::string side_by_side(std::string_view left, std::string_view right, int64_t width) {
  std::vector<std::string> lefts = wrap(left, width);
  std::vector<std::string> rights = wrap(right, width);
  lefts.resize(std::max(lefts.size(), rights.size()));
  rights.resize(lefts.size());
  std::string text;
  for (size_t row = 0; row < lefts.size(); ++row) {
    const std::string gap(std::max<int64_t>(width - cells_of(lefts[row]), 0), ' ');
    text += fmt::format("{}{} │{}{}\n", lefts[row], gap, rights[row].empty() ? "" : " ", rights[row]);
  }
  return text;
}

}  // namespace prefopt
