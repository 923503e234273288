// Takes the place of http_curl.cpp in a build without libcurl. A cached model then serves, as with the hub
// out of reach.

#include "hub/hub_client.h"

namespace prefopt {

HttpResponse send(const HttpRequest& request) {
  throw HubUnreachable("cannot get {}: this build has no libcurl; name a local folder", request.url);
}

}  // namespace prefopt
