#include "hub/http.h"

#include <fmt/format.h>

#include <cctype>

#include "base/unicode.h"

namespace prefopt {
namespace {

std::string origin_of(std::string_view url) {
  const size_t scheme = url.find("://");
  return to_lower(url.substr(0, scheme == std::string_view::npos ? scheme : url.find('/', scheme + 3)));
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

bool same_origin(std::string_view a, std::string_view b) { return origin_of(a) == origin_of(b); }

std::string url_escape(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) || c == '-' || c == '.' || c == '_' ||
                       c == '~' || keep.find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace prefopt
