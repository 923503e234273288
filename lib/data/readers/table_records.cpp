#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/quantities.h"
#include "base/text/unicode.h"
#include "data/readers/readers.h"
#include "data/rows/column_advice.h"

namespace prefopt {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kDelimiters = ",;\t|";

struct Dialect {
  char delimiter = ',';
  bool padded = false;  ///< whether a space follows each delimiter, as it does in the header
};

/// Splits one row into cells by RFC 4180, a line at a time.
class Splitter {
 public:
  explicit Splitter(Dialect dialect) : dialect_(dialect) {}

  /// Consumes a line. Returns whether the row is complete, which it is not while a quote is open.
  bool feed(std::string_view line) {
    if (state_ == State::quoted) cells.back() += '\n';
    for (const char c : line) take(c);
    return state_ != State::quoted;
  }

  Cells cells = Cells(1);
  std::string fault;

 private:
  enum class State : uint8_t { after_delimiter, start, plain, quoted, after_quote };

  void take(char c) {
    if (state_ == State::after_delimiter) {
      state_ = State::start;
      if (dialect_.padded && c == ' ') return;
    }
    if (c == '"' && state_ != State::plain) {
      if (state_ == State::after_quote) cells.back() += c;
      state_ = state_ == State::quoted ? State::after_quote : State::quoted;
    } else if (state_ == State::quoted) {
      cells.back() += c;
    } else if (c == dialect_.delimiter) {
      if (cells.size() < kMaxColumns)
        cells.emplace_back();
      else
        fault = fmt::format("the row has more than the limit of {} cells", kMaxColumns);
      state_ = State::after_delimiter;
    } else if (state_ != State::after_quote || c != ' ') {
      if (state_ == State::after_quote)
        fault = fmt::format(
            "cell {} goes on after its closing quote; quote the whole cell, and double the quotes inside it",
            cells.size());
      cells.back() += c;
      state_ = State::plain;
    }
  }

  Dialect dialect_;
  State state_ = State::start;
};

bool are_blank(std::span<const std::string> cells) {
  return std::ranges::all_of(cells, [](const std::string& cell) { return trim(cell).empty(); });
}

Json row_of(const Cells& header, const Splitter& row) {
  if (!row.fault.empty()) throw InputError("{}", row.fault);
  if (row.cells.size() == 1 && row.cells[0].starts_with("```"))
    throw InputError("this is a Markdown fence; remove it");
  if (row.cells.size() < header.size() || !are_blank(std::span(row.cells).subspan(header.size()))) {
    throw InputError(
        "the row has {} and the header {}; quote each cell that holds the delimiter or a line break",
        counted(std::ssize(row.cells), "cell"), header.size());
  }
  Json object = Json::object();
  for (size_t column = 0; column < header.size(); ++column) {
    if (!header[column].empty()) object[header[column]] = row.cells[column];
  }
  return object;
}

class Table final : public RecordReader {
 public:
  Table(std::unique_ptr<LineReader> lines, std::string name, const WantedColumns& columns)
      : lines_(std::move(lines)), name_(std::move(name)) {
    Cells widest;  // the names in the first line that has several
    int widest_line = 0;
    for (int count = 0; count < kMostTitleLines;) {
      lines_->take_invalid();  // A title above the header is not used, whatever it holds.
      const auto line = lines_->next();
      if (!line) break;
      if (!trim(*line).empty()) ++count;
      for (const char delimiter : kDelimiters) {
        Cells names = names_in(*line, delimiter);
        if (is_table_header(names, columns)) {
          adopt_header(*line, delimiter, std::move(names));
          return;
        }
        if (names.size() > widest.size() && (widest.size() < 2 || count == widest_line)) {
          widest = std::move(names);
          widest_line = count;
        }
      }
    }
    throw InputError("{}: the first {} lines have no header that prefopt knows: {}", name_, kMostTitleLines,
                     advise_on_header(widest, columns));
  }

  [[nodiscard]] bool has_text_cells() const override { return true; }

  std::optional<Record> next() override {
    while (auto line = lines_->next()) {
      const int64_t first_line = lines_->line_number();
      Splitter row(dialect_);
      size_t bytes = line->size();
      bool lines_are_rows = is_whole_row(*line);
      while (!row.feed(*line)) {
        line = lines_->next();
        bytes += line ? line->size() + 1 : 0;
        if (!line || bytes > kMaxRowBytes) {
          throw InputError(
              "{}:{}: a quote is not closed {}; double each quote that is part of a cell's text", name_,
              first_line,
              line ? fmt::format("within the limit of {} MiB", kMaxRowBytes >> 20) : "before the file ends");
        }
        lines_are_rows &= is_whole_row(*line);
      }
      if (lines_are_rows && lines_->line_number() > first_line) {
        throw InputError(
            "{}:{}: a quote joins the lines up to {}, each of which looks like a row; if it is part of the "
            "text, quote the cell and double it",
            name_, first_line, lines_->line_number());
      }
      if (are_blank(row.cells) || repeats_header(row.cells)) continue;
      if (!row.fault.empty() && lines_->line_number() > first_line)
        row.fault += fmt::format(" (the row runs to line {})", lines_->line_number());
      Record record{fmt::format(":{}", first_line), bytes + row.cells.size() * sizeof(std::string),
                    [header = header_, row = std::move(row)] { return row_of(*header, row); }};
      return text_record(*lines_, std::move(record), " (in Excel, as \"CSV UTF-8\")");
    }
    return std::nullopt;
  }

 private:
  /// Whether a TSV line has a whole row's tabs. TSV often has no quoting at all, and text seldom has tabs.
  [[nodiscard]] bool is_whole_row(const std::string& line) const {
    return dialect_.delimiter == '\t' && std::ranges::count(line, '\t') + 1 == std::ssize(*header_);
  }

  /// Whether a row repeats the header, as in files that were concatenated.
  [[nodiscard]] bool repeats_header(const Cells& cells) const {
    const auto same = [](const std::string& cell, const std::string& name) {
      return cell.size() < 2 * name.size() + 8 && to_lower(trim(cell)) == to_lower(name);
    };
    if (cells.size() < header_->size()) return false;
    const std::span<const std::string> names = std::span(cells).first(header_->size());
    if (std::ranges::equal(names, *header_, same)) return true;
    if (!std::ranges::all_of(*header_, [&](const std::string& name) {
          return std::ranges::any_of(names, [&](const std::string& cell) { return same(cell, name); });
        }))
      return false;
    throw InputError(
        "{}:{}: the header comes again with its columns in another order; keep the two tables in two files",
        name_, lines_->line_number());
  }

  static Cells names_in(const std::string& line, char delimiter) {
    Splitter header({delimiter, true});
    header.feed(line);
    for (std::string& name : header.cells) name = std::string(trim(name));
    while (!header.cells.empty() && header.cells.back().empty()) header.cells.pop_back();
    return std::move(header.cells);
  }

  void adopt_header(const std::string& line, char delimiter, Cells names) {
    if (lines_->take_invalid()) throw InputError("{}:{}: {}", name_, lines_->line_number(), kInvalidText);
    std::set<std::string> seen;
    for (const std::string& name : names) {
      if (!name.empty() && !seen.insert(name).second)
        throw InputError("{}:{}: two columns are called \"{}\"; rename one", name_, lines_->line_number(),
                         excerpt(name));
    }
    header_ = std::make_shared<const Cells>(std::move(names));

    dialect_ = {delimiter, true};
    for (size_t at = line.find(delimiter); at != std::string::npos; at = line.find(delimiter, at + 1))
      dialect_.padded &= at + 1 < line.size() && line[at + 1] == ' ';
  }

  std::unique_ptr<LineReader> lines_;
  std::string name_;
  Dialect dialect_;

  std::shared_ptr<const Cells> header_;
};

}  // namespace

bool is_table_header(const Cells& names, const WantedColumns& columns) {
  const auto known =
      std::ranges::count_if(names, [&](const std::string& name) { return is_used_column(name, columns); });
  return std::ranges::any_of(names, [&](const std::string& name) {
    const std::string plain = to_lower(name);
    if (columns.only_prompts) return is_prompt_column(name, columns);
    return (known > 1 || plain == "messages" || plain == "conversations") && is_answer_column(name, columns);
  });
}

std::string advise_on_header(const Cells& names, const WantedColumns& columns) {
  Json row = Json::object();
  for (const std::string& column : names) row[to_utf8(column)] = "1";
  return columns.only_prompts
             ? fmt::format("no column \"prompt\" (found: {}); call yours that", column_names(row))
             : advise_on_columns(RowCells(row, true), {columns});
}

std::unique_ptr<RecordReader> read_table(std::unique_ptr<LineReader> lines, const std::string& name,
                                         const WantedColumns& columns) {
  return std::make_unique<Table>(std::move(lines), name, columns);
}

}  // namespace prefopt
