#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace prefopt {

struct HttpResponse {
  int64_t status = 0;                          ///< 0 if no reply came
  std::map<std::string, std::string> headers;  ///< by lower-case name
  std::string location;                        ///< a redirect's target, made absolute
  std::string failure;                         ///< why the transfer broke off; empty if it did not
  bool has_timed_out = false;
  std::string error_body{};  ///< the start of the body, if the status is not 2xx

  /// The value of a header; empty if it is absent.
  [[nodiscard]] std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  int64_t first_byte = 0;       ///< the start of the requested range; 0 for the whole body
  int64_t silence_seconds = 0;  ///< the timeout while no bytes arrive
  /// Receives the body of a 2xx reply in pieces, and may throw. If unset, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> receive;
  std::string json{};                    ///< the body of a POST; empty for other methods
  std::function<bool()> is_abandoned{};  ///< polled about once a second; true aborts the transfer
  std::string user{};                    ///< the user for basic authentication, if there is no bearer token
  std::string password{};
};

/// Sends one request, without following redirects. The usual proxy and certificate variables apply.
HttpResponse send(const HttpRequest& request);

/// Whether two URLs have the same scheme, host and port.
bool same_origin(const std::string& a, const std::string& b);

/// Percent-encodes all but the unreserved characters.
std::string url_escape(const std::string& text);

}  // namespace prefopt
