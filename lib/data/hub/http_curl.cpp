#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/text/unicode.h"
#include "data/hub/http.h"

namespace prefopt {
namespace {

struct Transfer {
  const HttpRequest& request;
  CURL* curl;
  HttpResponse response;
  std::exception_ptr thrown;  ///< an exception must not unwind through libcurl's frames
};

int64_t status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

/// Reads the status and the headers of the server's own reply, once.
void read_head(Transfer& transfer) {
  HttpResponse& response = transfer.response;
  if (response.status != 0) return;
  response.status = status_of(transfer.curl);
  for (curl_header* header = nullptr;
       (header = curl_easy_nextheader(transfer.curl, CURLH_HEADER, -1, header)) != nullptr;)
    response.headers[to_lower(header->name)] = header->value;
}

/// A URL's scheme, host and port. Empty if it is no URL.
std::string origin_of(const std::string& text) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return "";
  std::string origin;
  for (const CURLUPart part : {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT}) {
    char* value = nullptr;
    if (curl_url_get(url.get(), part, &value, CURLU_DEFAULT_PORT) == CURLUE_OK)
      origin += to_lower(value) + " ";
    curl_free(value);
  }
  return origin;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  read_head(transfer);
  if (transfer.response.status / 100 != 2) {
    constexpr size_t kMostKept = 4096;
    std::string& kept = transfer.response.error_body;
    kept.append(data, std::min(size, kMostKept - kept.size()));
    return size;
  }
  try {
    transfer.request.receive(transfer.response, {data, size});
    return size;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
}

int on_progress(void* context, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
                curl_off_t /*sent*/) {
  return static_cast<Transfer*>(context)->request.is_abandoned() ? 1 : 0;
}

void use_certificate_variables(CURL* curl) {
  // The last variable that is set wins.
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const auto bundle = environment(name)) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  }
  if (const auto folder = environment("SSL_CERT_DIR"))
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
}

}  // namespace

bool same_origin(const std::string& a, const std::string& b) {
  return !origin_of(a).empty() && origin_of(a) == origin_of(b);
}

std::string url_escape(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(curl_easy_escape(nullptr, text.c_str(), 0),
                                                            curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

HttpResponse send(const HttpRequest& request) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) throw RunError("libcurl could not start");
  Transfer transfer{request, curl, {}, {}};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "prefopt/" PREFOPT_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.receive ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.silence_seconds));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.silence_seconds));
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());

  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (request.first_byte > 0)
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  } else if (!request.user.empty()) {
    curl_easy_setopt(curl, CURLOPT_USERNAME, request.user.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, request.password.c_str());
  }
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> json_header(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  if (!request.json.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, json_header.get());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.json.c_str());
    // A server may keep a connection alive with white space, and never answer.
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, static_cast<long>(request.silence_seconds));
  }
  if (request.is_abandoned) {
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  }
  use_certificate_variables(curl);

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  read_head(transfer);
  HttpResponse response = std::move(transfer.response);
  if (result != CURLE_OK) response.failure = detail[0] != '\0' ? detail.data() : curl_easy_strerror(result);
  response.has_timed_out = result == CURLE_OPERATION_TIMEDOUT;
  char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) response.location = location;
  return response;
}

}  // namespace prefopt
