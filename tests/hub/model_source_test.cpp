#include "data/hub/model_source.h"

#include <algorithm>

#include "base/stopwatch.h"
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
  CHECK(setting.hub.take_requests().size() == 2);  // for the commit, and the redirect
}

TEST_CASE("a broken download resumes, or starts again where ranges are ignored") {
  const bool ranges = GENERATE(true, false);
  int gets = 0;
  Setting setting([&](const Request& request, Reply& reply) {
    if (request.method != "GET" || reply.status >= 300) return;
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
    if (++count % 4 == 1) reply = {status, {{"Retry-After", "0"}}, "busy"};
  });
  CHECK(setting.fetch() == weights());
}

TEST_CASE("the token goes to the hub, and not to the storage that it redirects to") {
  MockHub storage({{"weights", weights()}});
  Setting setting([&](const Request& request, Reply& reply) {
    if (!request.headers.contains("authorization")) {
      reply = {401, {{"X-Error-Code", "GatedRepo"}}, ""};
    } else if (request.path.ends_with("weights")) {
      reply.headers["Location"] = storage.endpoint() + "/storage/weights";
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

TEST_CASE("a token that has expired does not stand in the way of a public model") {
  Setting setting([](const Request& request, Reply& reply) {
    if (request.headers.contains("authorization")) reply = {401, {}, ""};
  });
  setting.settings.token = "expired";
  CHECK(setting.fetch() == weights());
}

TEST_CASE("a damaged download never enters the cache, be it large or small") {
  const std::string name = GENERATE("weights", "config.json");
  const Setting setting([](const Request& request, Reply& reply) {
    if (request.method == "GET") reply.body[1] ^= 1;
  });
  CHECK_THAT(refusal([&] { (void)setting.open().require(name); }), ContainsSubstring("arrived damaged"));
  CHECK(fs::is_empty(setting.settings.cache / "models--org--model/blobs"));
}

TEST_CASE("a small file's blob is named by git's SHA-1") {
  const Setting setting;
  // From `printf '{}' | git hash-object --stdin`.
  CHECK(fs::read_symlink(setting.open().require("config.json")).filename() ==
        "9e26dfeeb6e641a33dae4961196235bdb965b21b");
}

TEST_CASE("another host's partial file is left alone, and a spoilt one of this host's is replaced") {
  bool is_cut = true;
  const Setting setting([&](const Request& request, Reply& reply) {
    if (is_cut && request.method == "GET") reply.cut_after = request.headers.contains("range") ? 0 : 500;
  });
  CHECK_THROWS_AS(setting.fetch(), InputError);
  const fs::path own = fs::directory_iterator(setting.settings.cache / "models--org--model/blobs")->path();
  const fs::path shared = own.parent_path() / (own.stem().stem().string() + ".incomplete");
  REQUIRE(own != shared);
  for (const fs::path& path : {own, shared}) write_file(path, "two writers");
  is_cut = false;
  CHECK(setting.fetch() == weights());
  CHECK(contents(shared) == "two writers");
}

TEST_CASE("a rate limit is waited out") {
  std::optional<Stopwatch> window;
  Setting setting([&](const Request&, Reply& reply) {
    if (!window) window.emplace();
    if (window->seconds() < 1.5) reply = MockHub::rate_limited(1);
  });
  setting.settings.attempts = 2;
  CHECK(setting.fetch() == weights());
}

TEST_CASE("a passing fault at the start costs no file that the cache lacks") {
  int faults = 0;
  const Setting setting([&](const Request&, Reply& reply) {
    if (faults-- > 0) reply = {503, {}, ""};
  });
  CHECK(setting.open().find("config.json"));
  faults = GENERATE(1, 3);
  CHECK(setting.fetch() == weights());
}

TEST_CASE("the hub's own words on a refusal are shown") {
  const int status = GENERATE(401, 403);
  const Setting setting([&](const Request&, Reply& reply) {
    reply = {status, {{"X-Error-Message", "Please enable access to public gated repositories"}}, ""};
  });
  CHECK_THAT(refusal([&] { (void)setting.open(); }),
             ContainsSubstring("Please enable access to public gated"));
}

TEST_CASE("the older names of the hub's variables are honoured, after the newer") {
  for (const char* name : {"HF_HUB_CACHE", "HF_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) ::unsetenv(name);
  ::setenv("HUGGINGFACE_HUB_CACHE", "/older", 1);
  ::setenv("HUGGING_FACE_HUB_TOKEN", "older", 1);
  CHECK(HubSettings::from_environment().cache == "/older");
  CHECK(HubSettings::from_environment().token == "older");
  ::setenv("HF_TOKEN", "newer", 1);
  CHECK(HubSettings::from_environment().token == "newer");
  for (const char* name : {"HUGGINGFACE_HUB_CACHE", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN"}) ::unsetenv(name);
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
