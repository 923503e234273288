#include "base/os/text_file.h"

#include <algorithm>

#include "base/error.h"

namespace prefopt {

LineReader::LineReader(fs::path path, size_t max_line_bytes)
    : path_(std::move(path)),
      max_line_bytes_(max_line_bytes),
      bytes_(path_),
      first_bytes_(bytes_.next()),
      decoder_(first_bytes_),
      piece_(decoder_.decode(first_bytes_)) {}

bool LineReader::append_part(std::string& text) {
  while (position_ == piece_.text.size() || after_carriage_return_) {
    if (position_ == piece_.text.size()) {
      if (!refill()) return false;
    } else {
      position_ += piece_.text[position_] == '\n' ? 1 : 0;
      after_carriage_return_ = false;
    }
  }
  if (line_was_ended_) ++line_number_;
  // A part has invalid bytes only at its start, so a caller can tell which of a line's rows they are in.
  std::deque<size_t>& invalid = piece_.invalid;
  if (!invalid.empty() && invalid.front() == position_) {
    invalid.pop_front();
    has_invalid_ = true;
  }
  const std::string_view rest = std::string_view(piece_.text)
                                    .substr(0, invalid.empty() ? std::string::npos : invalid.front())
                                    .substr(position_);
  const std::string_view part = rest.substr(
      0, std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin());
  line_was_ended_ = part.size() < rest.size();
  after_carriage_return_ = line_was_ended_ && rest[part.size()] == '\r';
  position_ += part.size() + (line_was_ended_ ? 1 : 0);
  text += part;
  return true;
}

std::optional<std::string> LineReader::next() {
  std::string line;
  if (!append_part(line)) return std::nullopt;
  while (!line_was_ended_ && line.size() <= max_line_bytes_ && append_part(line)) {
  }
  if (line.size() > max_line_bytes_) {
    throw InputError("{}:{}: the line is longer than the limit of {} MiB", path_.string(), line_number_,
                     max_line_bytes_ >> 20);
  }
  // Strip a byte order mark on any line, since joining files with `cat` keeps each one's mark.
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  return line;
}

std::string_view LineReader::peek() const {
  const std::string_view text = piece_.text;
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

bool LineReader::refill() {
  const std::string bytes = bytes_.next();
  piece_ = decoder_.decode(bytes);
  position_ = 0;
  return !bytes.empty() || !piece_.text.empty();
}

std::string read_text(const fs::path& path, size_t max_bytes) {
  LineReader reader(path, max_bytes);
  std::string text;
  while (const auto line = reader.next()) {
    if (reader.take_invalid())
      throw InputError("{}:{}: {}", path.string(), reader.line_number(), kInvalidText);
    text += *line;
    if (reader.line_was_ended()) text += '\n';
    if (text.size() > max_bytes) {
      throw InputError("{}: the file is larger than the limit of {} MiB", path.string(), max_bytes >> 20);
    }
  }
  return text;
}

}  // namespace prefopt
