#include "base/text/text_decoder.h"

#include <algorithm>

#include "base/error.h"

namespace prefopt {
namespace {

std::string_view stated_encoding(std::string_view first_bytes) {
  if (first_bytes.starts_with("\xFF\xFE")) return "UTF-16LE";
  return first_bytes.starts_with("\xFE\xFF") ? "UTF-16BE" : "UTF-8";
}

}  // namespace

TextDecoder::TextDecoder(std::string_view first_bytes) {
  const std::string encoding(stated_encoding(first_bytes));
  unit_bytes_ = encoding == "UTF-8" ? 1 : 2;
  converter_ = ::iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter_) == -1)
    throw RunError("this system's iconv cannot read {}", encoding);
}

TextDecoder::Text TextDecoder::decode(std::string_view bytes) {
  pending_ += bytes;
  Text decoded{std::string(2 * pending_.size(), '\0'), {}};
  char* in = pending_.data();
  size_t unread = pending_.size();
  char* out = decoded.text.data();
  size_t room = decoded.text.size();
  while (::iconv(converter_, &in, &unread, &out, &room) == static_cast<size_t>(-1)) {
    if (errno == EINVAL && !bytes.empty()) break;  // The rest of this character is still to come.
    decoded.invalid.push_back(out - decoded.text.data());
    *out++ = '?';
    --room;
    const size_t skipped = std::min(unit_bytes_, unread);
    in += skipped;
    unread -= skipped;
  }
  decoded.text.resize(decoded.text.size() - room);
  pending_.erase(0, pending_.size() - unread);
  return decoded;
}

}  // namespace prefopt
