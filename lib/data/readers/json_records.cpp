#include "base/text/unicode.h"
#include "data/readers/readers.h"

namespace prefopt {
namespace {

Record json_record(LineReader& lines, std::string place, std::string text) {
  const size_t bytes = text.size();
  const auto json = std::make_shared<const std::string>(std::move(text));
  return text_record(lines, {std::move(place), bytes, [json] { return parse_json_row(*json); }, json});
}

class JsonLines final : public RecordReader {
 public:
  explicit JsonLines(std::unique_ptr<LineReader> lines) : lines_(std::move(lines)) {}

  std::optional<Record> next() override {
    while (auto line = lines_->next()) {
      if (!trim(*line).empty())
        return json_record(*lines_, fmt::format(":{}", lines_->line_number()), std::move(*line));
    }
    return std::nullopt;
  }

 private:
  std::unique_ptr<LineReader> lines_;
};

/// Finds where each value ends by its brackets, so that a file of any size is never held whole.
class JsonValues final : public RecordReader {
 public:
  JsonValues(std::unique_ptr<LineReader> lines, std::string name)
      : lines_(std::move(lines)), name_(std::move(name)) {}

  std::optional<Record> next() override {
    while (has_more()) {
      const char c = part_[at_];
      const bool opens = c == '[' && !in_array_;
      const bool separates = in_array_ && (c == ']' || (c == ',' && after_value_));
      if (opens || separates) {
        in_array_ = c != ']';
        after_value_ = false;
      } else if (c != ' ' && c != '\t' && c != '\n') {
        if (in_array_ ? after_value_ || c == ',' : c != '{')
          fail(in_array_ ? "expected one comma between two rows" : "expected a JSON object");
        std::string place = fmt::format(":{}: row {}", lines_->line_number(), ++rows_);
        after_value_ = true;
        return json_record(*lines_, std::move(place), take_value());
      }
      ++at_;
    }
    if (in_array_) fail("the file is cut off before the array's end; copy it again");
    return std::nullopt;
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const {
    throw InputError("{}:{}: {}", name_, lines_->line_number(), cause);
  }

  bool has_more() {
    while (at_ == part_.size()) {
      const bool starts_line = lines_->line_was_ended();
      part_.clear();
      at_ = 0;
      if (!lines_->append_part(part_)) return false;
      if (starts_line && part_.starts_with(kByteOrderMark)) at_ = kByteOrderMark.size();
      if (lines_->line_was_ended()) part_ += '\n';
    }
    return true;
  }

  std::string take_value() {
    std::string text;
    bool in_string = false;
    bool escaped = false;
    for (int64_t depth = 0; has_more();) {
      const char c = part_[at_];
      if (!in_string && depth == 0 && (c == ',' || c == ']')) return text;
      if (in_string && c == '\n') fail("a string is not closed on its line");
      if (text.size() == kMaxRowBytes)
        fail(fmt::format("row {} is longer than the limit of {} MiB", rows_, kMaxRowBytes >> 20));
      text += part_[at_++];
      if (in_string) {
        in_string = escaped || c != '"';
        escaped = !escaped && c == '\\';
        continue;
      }
      in_string = c == '"';
      if (c == '{' || c == '[') ++depth;
      if ((c == '}' || c == ']') && --depth <= 0) return text;
    }
    fail(fmt::format("the file is cut off within row {}; copy it again", rows_));
  }

  std::unique_ptr<LineReader> lines_;
  std::string name_;
  std::string part_;
  size_t at_ = 0;
  int64_t rows_ = 0;
  bool in_array_ = false;
  bool after_value_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> read_json_lines(std::unique_ptr<LineReader> lines) {
  return std::make_unique<JsonLines>(std::move(lines));
}

std::unique_ptr<RecordReader> read_json_values(std::unique_ptr<LineReader> lines, const std::string& name) {
  return std::make_unique<JsonValues>(std::move(lines), name);
}

}  // namespace prefopt
