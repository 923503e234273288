// Reads Excel workbooks, which are zip archives of XML. FreeXL is not used, since it drops inline strings,
// the results of text formulas, and all but the last run of a cell that has mixed formatting.

#include <pugixml.hpp>
#include <zip.h>

#include <charconv>
#include <chrono>
#include <cmath>

#include "base/text/unicode.h"
#include "data/readers/readers.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

/// A sheet's rows that have any text, by their numbers.
using Sheet = std::map<int64_t, std::vector<std::string>>;

/// Stands for a cell that holds an error, such as #N/A, which is read as null. XML cannot hold this
/// character.
constexpr const char* kErrorCell = "\x01";

/// Calls `visit` with each child of that name, whatever prefix its namespace has.
void for_elements(pugi::xml_node parent, std::string_view name,
                  const std::function<void(pugi::xml_node)>& visit) {
  for (const pugi::xml_node child : parent) {
    if (const std::string_view own = child.name(); own.substr(own.find(':') + 1) == name) visit(child);
  }
}

pugi::xml_node element_in(pugi::xml_node parent, std::string_view name) {
  pugi::xml_node found;
  for_elements(parent, name, [&](pugi::xml_node child) { found = child; });
  return found;
}

/// Undoes the escapes of the form `_x000D_`, and makes each line break a newline.
std::string without_escapes(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view piece = text.substr(at, 7);
    uint32_t code = 0;
    const bool is_escape = piece.size() == 7 && piece.starts_with("_x") && piece.ends_with('_') &&
                           std::from_chars(&piece[2], &piece[6], code, 16).ptr == &piece[6] && code < 0xD800;
    if (is_escape) append_utf8(plain, code);
    if (!is_escape) plain += text[at];
    at += is_escape ? 6 : 0;
  }
  return replace_all(plain, "\r\n", "\n");
}

/// A string with all its runs of formatting, and without its phonetic guide.
std::string string_in(pugi::xml_node item) {
  std::string text = element_in(item, "t").child_value();
  for_elements(item, "r", [&](pugi::xml_node run) { text += element_in(run, "t").child_value(); });
  return without_escapes(text);
}

/// The row, from 1, and the column, from 0, of a reference such as "AB12".
std::pair<int64_t, size_t> place_of_cell(std::string_view reference) {
  size_t column = 0;
  for (; !reference.empty() && reference[0] >= 'A' && column <= kMaxColumns; reference.remove_prefix(1))
    column = 26 * column + (reference[0] - 'A' + 1);
  int64_t row = 0;
  std::from_chars(std::to_address(reference.begin()), std::to_address(reference.end()), row);
  return {row, column - 1};
}

/// The formats under which a cell shows another number than it stores.
enum class NumberFormat : uint8_t { plain, percent, date, time };

NumberFormat built_in_format(int id) {
  if (id == 9 || id == 10) return NumberFormat::percent;
  if ((id >= 14 && id <= 17) || id == 22) return NumberFormat::date;
  return (id >= 18 && id <= 21) || (id >= 45 && id <= 47) ? NumberFormat::time : NumberFormat::plain;
}

NumberFormat parse_format(std::string_view code) {
  std::string symbols;  // the code without its literal text, which is quoted or follows a backslash
  bool is_quoted = false;
  for (size_t at = 0; at < code.size(); ++at) {
    is_quoted ^= code[at] == '"';
    if (!is_quoted && code[at] != '\\') symbols += code[at];
    if (!is_quoted && code[at] == '\\') ++at;
  }
  const auto has = [lower = to_lower(symbols)](const char* part) {
    return lower.find(part) != std::string::npos;
  };
  if (has("yy") || has("dd")) return NumberFormat::date;
  return has(":mm") || has(":ss") ? NumberFormat::time
         : has("%")               ? NumberFormat::percent
                                  : NumberFormat::plain;
}

/// A time of day or a duration, from its length in days.
std::string time_of(double days) {
  const int64_t seconds = std::llround(std::min(std::abs(days), 3e6) * 86400);
  return fmt::format("{}{}:{:02}{}", days < 0 ? "-" : "", seconds / 3600, seconds / 60 % 60,
                     seconds % 60 == 0 ? "" : fmt::format(":{:02}", seconds % 60));
}

class Workbook {
 public:
  explicit Workbook(const fs::path& path)
      : archive_(::zip_open(path.c_str(), ZIP_RDONLY, nullptr), ::zip_discard),
        book_(part("xl/workbook.xml")) {
    if (!book_.document_element())
      throw InputError(
          "this is a zip archive or a workbook that prefopt cannot open; unpack it, or save it as .xlsx or "
          "CSV");
    for_elements(part("xl/sharedStrings.xml").document_element(), "si",
                 [&](pugi::xml_node item) { strings_.push_back(string_in(item)); });
    read_styles();
  }

  /// Calls `visit` with the name and the rows of each sheet that is not hidden.
  void for_sheets(const std::function<void(const std::string&, Sheet)>& visit) {
    const pugi::xml_document links = part("xl/_rels/workbook.xml.rels");
    for_elements(element_in(book_.document_element(), "sheets"), "sheet", [&](pugi::xml_node sheet) {
      if (std::string_view(sheet.attribute("state").as_string("visible")) != "visible") return;
      const auto id = sheet.find_attribute(
          [](pugi::xml_attribute each) { return std::string_view(each.name()).ends_with(":id"); });
      const std::string target =
          links.document_element().find_child_by_attribute("Id", id.value()).attribute("Target").value();
      visit(sheet.attribute("name").value(),
            read_sheet(part(target.starts_with('/') ? target.substr(1) : "xl/" + target).document_element()));
    });
  }

 private:
  /// Counts unpacked or copied bytes against a limit, since a small file can expand enormously.
  void spend(size_t bytes) {
    constexpr size_t kMostBytes = size_t{1} << 30;
    if (bytes > kMostBytes - spent_)
      throw InputError("it unpacks to more than the limit of 1 GiB; save it as CSV");
    spent_ += bytes;
  }

  /// A file of the archive, or an empty document if it has none of that name.
  pugi::xml_document part(const std::string& name) {
    pugi::xml_document document;
    zip_stat_t status;
    if (!archive_ || ::zip_stat(archive_.get(), name.c_str(), 0, &status) != 0) return document;
    spend(status.size);
    std::string bytes(status.size, '\0');
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(::zip_fopen(archive_.get(), name.c_str(), 0),
                                                                 ::zip_fclose);
    // Reading one byte more has libzip check the file's checksum.
    char beyond = 0;
    if (!file || ::zip_fread(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
        ::zip_fread(file.get(), &beyond, 1) != 0 ||
        !document.load_buffer(bytes.data(), bytes.size(), pugi::parse_default | pugi::parse_ws_pcdata_single))
      throw InputError("its {} is damaged; copy or save the workbook again", printable(name));
    return document;
  }

  void read_styles() {
    const pugi::xml_document styles = part("xl/styles.xml");
    std::map<int, NumberFormat> formats;
    for_elements(element_in(styles.document_element(), "numFmts"), "numFmt", [&](pugi::xml_node format) {
      formats[format.attribute("numFmtId").as_int()] = parse_format(format.attribute("formatCode").value());
    });
    for_elements(element_in(styles.document_element(), "cellXfs"), "xf", [&](pugi::xml_node style) {
      const int id = style.attribute("numFmtId").as_int();
      styles_.push_back(formats.contains(id) ? formats[id] : built_in_format(id));
    });
  }

  [[nodiscard]] std::string date_of(double serial) const {
    using namespace std::chrono;
    const sys_days start = element_in(book_.document_element(), "workbookPr").attribute("date1904").as_bool()
                               ? 1904y / 1 / 1
                               : 1899y / 12 / 30;
    double whole = 0;
    const double rest = std::modf(std::clamp(serial, 0.0, 3e6), &whole);
    const year_month_day day(start + days(static_cast<int64_t>(whole)));
    return fmt::format("{:04}-{:02}-{:02}{}", static_cast<int>(day.year()),
                       static_cast<unsigned>(day.month()), static_cast<unsigned>(day.day()),
                       rest > 0 ? " " + time_of(rest) : "");
  }

  [[nodiscard]] std::string text_in(pugi::xml_node cell) const {
    const std::string_view type = cell.attribute("t").value();
    const pugi::xml_text value = element_in(cell, "v").text();
    if (type == "inlineStr") return string_in(element_in(cell, "is"));
    if (value.empty() && element_in(cell, "f") && type != "str")
      throw InputError(
          "cell {} has a formula without its result; open the workbook in a spreadsheet and save it",
          printable(cell.attribute("r").value()));
    if (type == "s" && value.as_ullong() >= strings_.size())
      throw InputError("its strings are damaged; copy or save the workbook again");
    if (type == "s") return strings_[value.as_ullong()];
    if (type == "e") return kErrorCell;
    if (type == "b") return value.as_bool() ? "true" : "false";
    const auto number = type.empty() || type == "n" ? as_number(value.get()) : std::nullopt;
    if (!number) return without_escapes(value.get());
    const size_t style = cell.attribute("s").as_ullong();
    const NumberFormat format = style < styles_.size() ? styles_[style] : NumberFormat::plain;
    if (format == NumberFormat::date) return date_of(*number);
    if (format == NumberFormat::time) return time_of(*number);
    // A spreadsheet shows 15 digits, and stores 17.
    return format == NumberFormat::percent ? fmt::format("{:.15g}%", 100 * *number)
                                           : fmt::format("{:.15g}", *number);
  }

  void put(Sheet& sheet, int64_t row, size_t column, const std::string& text) {
    if (text.empty()) return;
    if (column >= kMaxColumns)
      throw InputError("row {} has more than the limit of {} cells", row, kMaxColumns);
    std::vector<std::string>& cells = sheet[row];
    const size_t size = std::max(cells.size(), column + 1);
    spend(text.size() + (1 + size - cells.size()) * sizeof(std::string));
    cells.resize(size);
    cells[column] = to_utf8(text);
  }

  Sheet read_sheet(pugi::xml_node root) {
    Sheet sheet;
    int64_t row = 0;
    for_elements(element_in(root, "sheetData"), "row", [&](pugi::xml_node cells) {
      row = cells.attribute("r").as_int(static_cast<int>(row % INT32_MAX) + 1);
      size_t next = 0;
      for_elements(cells, "c", [&](pugi::xml_node cell) {
        if (const pugi::xml_attribute reference = cell.attribute("r"))
          next = place_of_cell(reference.value()).second;
        put(sheet, row, next++, text_in(cell));
      });
    });
    // A cell that is merged downwards, such as a prompt beside its answers, belongs to each of its rows.
    for_elements(element_in(root, "mergeCells"), "mergeCell", [&](pugi::xml_node merged) {
      const std::string_view range = merged.attribute("ref").value();
      const auto [first, column] = place_of_cell(range);
      const auto top = sheet.find(first);
      if (top == sheet.end() || column >= top->second.size()) return;
      for (auto below = std::next(top);
           below != sheet.end() && below->first <= place_of_cell(range.substr(range.find(':') + 1)).first;
           ++below) {
        spend(sizeof(std::string));
        put(sheet, below->first, column, top->second[column]);
      }
    });
    return sheet;
  }

  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_;
  size_t spent_ = 0;
  pugi::xml_document book_;
  std::vector<std::string> strings_;
  std::vector<NumberFormat> styles_;
};

class WorkbookRecords final : public RecordReader {
 public:
  WorkbookRecords(const fs::path& path, const WantedColumns& columns) {
    std::vector<std::string> widest;
    std::string found;
    Workbook(path).for_sheets([&](const std::string& name, Sheet sheet) {
      for (int count = 0; count < kMostTitleLines && !sheet.empty(); ++count) {
        std::vector<std::string> names = std::move(sheet.extract(sheet.begin()).mapped());
        for (std::string& each : names) each = std::string(trim(each));
        if (names.size() > widest.size()) widest = names;
        if (!is_table_header(names, columns)) continue;
        if (!header_.empty())
          throw InputError(
              "the sheets \"{}\" and \"{}\" both have rows; hide one, or save each as a file of its own",
              excerpt(found), excerpt(name));
        std::tie(found, header_, rows_) = std::tuple(name, std::move(names), std::move(sheet));
        return;
      }
    });
    if (header_.empty())
      throw InputError("no sheet has a header that prefopt knows: {}", advise_on_header(widest, columns));
    for (const std::string& name : header_) {
      if (!name.empty() && std::ranges::count(header_, name) > 1)
        throw InputError("two columns are called \"{}\"; rename one", excerpt(name));
    }
  }

  [[nodiscard]] bool has_text_cells() const override { return true; }

  std::optional<Record> next() override {
    if (rows_.empty()) return std::nullopt;
    auto row = rows_.extract(rows_.begin());
    row.mapped().resize(header_.size());
    Json object = Json::object();
    size_t bytes = 0;
    for (size_t column = 0; column < header_.size(); ++column) {
      bytes += row.mapped()[column].size();
      std::string& text = row.mapped()[column];
      if (!header_[column].empty())
        object[header_[column]] = text == kErrorCell ? Json() : Json(std::move(text));
    }
    return Record{fmt::format(": row {}", row.key()), bytes, [object = std::move(object)] { return object; }};
  }

 private:
  std::vector<std::string> header_;
  Sheet rows_;
};

}  // namespace

std::unique_ptr<RecordReader> read_workbook(const fs::path& path, const std::string& name,
                                            const WantedColumns& columns) {
  return at_place(name, [&] { return std::make_unique<WorkbookRecords>(path, columns); });
}

}  // namespace prefopt
