// Takes the place of http_curl.cpp in a build without libcurl. A cached model then serves, as with the hub
// out of reach.

#include "hub/etag.h"
#include "hub/hub_client.h"

namespace prefopt {

HttpResponse send(const HttpRequest& request) {
  throw HubUnreachable("cannot get {}: this build has no libcurl; name a local folder", request.url);
}

/// Nothing is ever downloaded.
bool matches_etag(const fs::path& /*path*/, const std::string& /*etag*/) { return false; }

}  // namespace prefopt
