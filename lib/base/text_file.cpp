#include "base/text_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/unicode.h"

namespace prefopt {

LineReader::LineReader(fs::path path, size_t max_line_bytes)
    : path_(std::move(path)), max_line_bytes_(max_line_bytes), bytes_(path_) {}

bool LineReader::append_part(std::string& text) {
  while (position_ == text_.size() || after_carriage_return_) {
    if (position_ == text_.size()) {
      if (!refill()) return false;
    } else {
      position_ += text_[position_] == '\n' ? 1 : 0;
      after_carriage_return_ = false;
    }
  }
  if (line_was_ended_) ++line_number_;
  const std::string_view rest = std::string_view(text_).substr(position_);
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
  // On any line, since joining files with `cat` keeps each one's mark.
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  return line;
}

std::string_view LineReader::peek() {
  if (encoding_ == Encoding::unknown) refill();
  return std::string_view(text_).substr(text_.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

bool LineReader::refill() {
  const std::string piece = bytes_.next();
  if (piece.empty() && !raw_.empty())
    throw InputError("{}: the file is cut off within a character; copy it again", path_.string());
  raw_ += piece;
  if (encoding_ == Encoding::unknown) detect_encoding();
  text_.clear();
  position_ = 0;
  if (encoding_ == Encoding::utf8) {
    text_.swap(raw_);
  } else {
    decode_utf16();
  }
  return !piece.empty();
}

void LineReader::detect_encoding() {
  // Without a mark, UTF-16 shows in the zero bytes of its first two characters, which are ASCII in our files.
  const auto zeros_from = [&](size_t at) {
    return raw_.size() >= 4 && raw_[at] == 0 && raw_[at + 2] == 0 && raw_[1 - at] != 0;
  };
  encoding_ = Encoding::utf8;
  if (raw_.starts_with("\xFF\xFE") || zeros_from(1)) encoding_ = Encoding::utf16_little;
  if (raw_.starts_with("\xFE\xFF") || zeros_from(0)) encoding_ = Encoding::utf16_big;
}

void LineReader::decode_utf16() {
  const size_t high_byte = encoding_ == Encoding::utf16_little ? 1 : 0;
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<unsigned char>(raw_[at + high_byte]) << 8 |
           static_cast<unsigned char>(raw_[at + 1 - high_byte]);
  };
  size_t at = 0;
  for (; at + 2 <= raw_.size(); at += 2) {
    char32_t code = unit(at);
    if (code >= 0xD800 && code < 0xDC00) {
      if (at + 4 > raw_.size()) break;
      if (const char32_t low = unit(at + 2); low >= 0xDC00 && low < 0xE000) {
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
        at += 2;
      }
    }
    append_utf8(text_, code);  // A lone surrogate becomes invalid UTF-8, which callers report with its line.
  }
  raw_.erase(0, at);
}

std::string read_text(const fs::path& path, size_t max_bytes) {
  LineReader reader(path, max_bytes);
  std::string text;
  while (const auto line = reader.next()) {
    if (!is_utf8(*line)) {
      throw InputError("{}:{}: not valid UTF-8; save the file as UTF-8", path.string(), reader.line_number());
    }
    text += *line;
    if (reader.line_was_ended()) text += '\n';
    if (text.size() > max_bytes) {
      throw InputError("{}: the file is larger than the limit of {} MiB", path.string(), max_bytes >> 20);
    }
  }
  return text;
}

}  // namespace prefopt
