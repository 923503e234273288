#include "hub/model_source.h"

#include <algorithm>

#include "support/files.h"
#include "support/mock_hub.h"

namespace prefopt::test {
namespace {

using Request = MockHub::Request;
using Reply = MockHub::Reply;

std::string weights() { return contents(kOwnRows); }

struct Setting {
  explicit Setting(MockHub::Fault fault = {})
      : hub({{"config.json", "{}"}, {"weights", weights()}}, std::move(fault)) {
    settings.endpoint = hub.endpoint();
    settings.cache = scratch.path("hub");
    settings.first_retry_seconds = 0.001;
  }
  [[nodiscard]] ModelSource open(const std::string& name = "org/model",
                                 const std::string& revision = "main") const {
    return {name, revision, settings};
  }
  [[nodiscard]] std::string fetch() const { return contents(open().require("weights")); }

  Scratch scratch;
  MockHub hub;
  HubSettings settings;
};

TEST_CASE("files land in the Python tools' cache, and are fetched once") {
  Setting setting;
  const fs::path path = setting.open().require("weights");
  const fs::path repository = setting.settings.cache / "models--org--model";
  CHECK(contents(path) == weights());
  CHECK(path == repository / "snapshots" / MockHub::kCommit / "weights");
  CHECK(fs::read_symlink(path).parent_path() == "../../blobs");
  CHECK(contents(repository / "refs/main") == MockHub::kCommit);
  CHECK_FALSE(setting.open().find("absent"));

  setting.hub.take_requests();
  const ModelSource again = setting.open();
  CHECK(again.find("weights"));
  CHECK_FALSE(again.find("absent"));
  CHECK(setting.hub.take_requests().size() == 1);
}

TEST_CASE("a broken download resumes, or starts again where ranges are ignored") {
  const bool ranges = GENERATE(true, false);
  int gets = 0;
  Setting setting([&](const Request& request, Reply& reply) {
    if (request.method != "GET") return;
    if (!ranges) reply = {200, {}, weights()};
    if (++gets < 3) reply.cut_after = 1000;
  });
  CHECK(setting.fetch() == weights());
  CHECK(setting.hub.take_requests().back().headers.at("range") == (ranges ? "bytes=2000-" : "bytes=1000-"));
}

TEST_CASE("a later run takes up a download that was given up") {
  bool down = true;
  Setting setting([&](const Request& request, Reply& reply) {
    if (down && request.method == "GET") reply.cut_after = request.headers.contains("range") ? 0 : 500;
  });
  CHECK_THAT(refusal([&] { (void)setting.fetch(); }), ContainsSubstring("cannot get org/model"));
  down = false;
  CHECK(setting.fetch() == weights());
  CHECK(setting.hub.take_requests().back().headers.at("range") == "bytes=500-");
}

TEST_CASE("passing failures are retried") {
  const int status = GENERATE(408, 429, 500, 503);
  int count = 0;
  const Setting setting([&](const Request&, Reply& reply) {
    if (++count % 3 != 0) reply = {status, {{"Retry-After", "0"}}, "busy"};
  });
  CHECK(setting.fetch() == weights());
}

TEST_CASE("the token goes to the hub, and not to the storage that it redirects to") {
  MockHub storage({{"weights", weights()}});
  Setting setting([&](const Request& request, Reply& reply) {
    if (!request.headers.contains("authorization")) {
      reply = {401, {{"X-Error-Code", "GatedRepo"}}, ""};
    } else if (request.path.ends_with("weights")) {
      reply = {302,
               {{"Location", storage.endpoint() + request.path},
                {"X-Repo-Commit", MockHub::kCommit},
                {"X-Linked-Etag", reply.headers["ETag"]},
                {"X-Linked-Size", std::to_string(weights().size())}},
               ""};
    }
  });
  CHECK_THAT(refusal([&] { (void)setting.open(); }),
             ContainsSubstring("is gated") && ContainsSubstring("HF_TOKEN"));
  setting.settings.token = "secret";
  CHECK(setting.fetch() == weights());
  CHECK(setting.hub.take_requests().back().headers.at("authorization") == "Bearer secret");
  const auto redirected = storage.take_requests();
  REQUIRE(redirected.size() == 1);
  CHECK_FALSE(redirected[0].headers.contains("authorization"));
}

TEST_CASE("a damaged download never enters the cache") {
  const Setting setting([](const Request& request, Reply& reply) {
    if (request.method == "GET") reply.body[7] ^= 1;
  });
  CHECK_THAT(refusal([&] { (void)setting.fetch(); }), ContainsSubstring("arrived damaged"));
  CHECK(fs::is_empty(setting.settings.cache / "models--org--model/blobs"));
}

TEST_CASE("the cache serves when the hub does not") {
  bool down = false;
  Setting setting([&](const Request&, Reply& reply) { reply.status = down ? 503 : reply.status; });
  setting.settings.offline = true;
  CHECK_THAT(refusal([&] { (void)setting.open(); }), ContainsSubstring("HF_HUB_OFFLINE"));
  CHECK(setting.hub.take_requests().empty());

  setting.settings.offline = false;
  CHECK(setting.open().find("config.json"));
  CHECK(setting.open().find("weights"));
  down = true;
  setting.settings.offline = GENERATE(true, false);
  CHECK(setting.fetch() == weights());
  CHECK_THAT(refusal([&] { (void)setting.open().require("other"); }), ContainsSubstring("in the cache"));
}

TEST_CASE("a proxy's refusal is not remembered, and does not hide the cache") {
  std::string blocked = "weights";
  const int status = GENERATE(403, 404);
  const Setting setting([&](const Request& request, Reply& reply) {
    if (request.path.ends_with(blocked)) reply = {status, {}, ""};
  });
  CHECK_THROWS_AS(setting.fetch(), InputError);
  blocked = "nothing";
  CHECK(contents(setting.open().require("config.json")) == "{}");
  CHECK(setting.fetch() == weights());
  blocked = "";
  CHECK(setting.fetch() == weights());
}

TEST_CASE("wrong names are refused with the cause") {
  const Setting setting;
  CHECK_THAT(refusal([&] { (void)setting.open("org/other"); }), ContainsSubstring("is not a folder here"));
  CHECK_THAT(refusal([&] { (void)setting.open("org/model", "v2"); }),
             ContainsSubstring("no revision \"v2\""));
  CHECK_THAT(refusal([&] { (void)setting.open("./no/such/folder"); }), ContainsSubstring("no such folder"));
  CHECK_THAT(refusal([&] { (void)setting.open(kTinyModel, "v2"); }),
             ContainsSubstring("model.revision has no effect"));
  CHECK_THAT(refusal([&] { (void)setting.open().find("../up"); }), ContainsSubstring("leads outside"));
}

TEST_CASE("a reply cannot name a place outside the cache") {
  const char* header = GENERATE("ETag", "X-Repo-Commit");
  const Setting setting([&](const Request&, Reply& reply) { reply.headers[header] = "../../up"; });
  CHECK_THAT(refusal([&] { (void)setting.fetch(); }),
             ContainsSubstring("does not answer as a model hub does"));
}

}  // namespace
}  // namespace prefopt::test
