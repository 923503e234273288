// Takes the place of http_curl.cpp in a build without libcurl. Cached models still load, as they do offline.

#include "data/hub/etag.h"
#include "data/hub/hub_client.h"

namespace prefopt {

HttpResponse send(const HttpRequest& request) {
  if (!request.json.empty()) throw RunError("cannot reach {}: this build has no libcurl", request.url);
  throw HubUnreachable("cannot get {}: this build has no libcurl; name a local folder", request.url);
}

// This build sends no request, so a URL is only ever shown.
bool same_origin(const std::string& a, const std::string& b) { return a == b; }
std::string url_escape(const std::string& text) { return text; }

/// This function is never called, since this build downloads nothing.
bool matches_etag(const fs::path& /*path*/, const std::string& /*etag*/) { return false; }

}  // namespace prefopt
