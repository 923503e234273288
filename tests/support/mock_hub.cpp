#include "support/mock_hub.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/text/unicode.h"
#include "support/files.h"

namespace prefopt::test {

namespace {

constexpr std::string_view kTree = "/api/datasets/org/data/tree/";
constexpr std::string_view kResolveCache = "/api/resolve-cache/";
constexpr std::string_view kStorage = "/storage/";

std::string hex_digest(const EVP_MD* algorithm, const std::string& bytes) {
  std::vector<unsigned char> digest(EVP_MD_get_size(algorithm));
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, algorithm, nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

bool is_in_lfs(const std::string& name) {
  return name.ends_with(".safetensors") || name.ends_with(".parquet") || name.ends_with("weights");
}

std::string etag_of(const std::string& name, const std::string& content) {
  return fmt::format("\"{}\"",
                     is_in_lfs(name)
                         ? hex_digest(EVP_sha256(), content)
                         : hex_digest(EVP_sha1(), fmt::format("blob {}{}{}", content.size(), '\0', content)));
}

MockHub::Reply error_reply(int status, const char* code, const char* message) {
  return {status, {{"X-Error-Code", code}, {"X-Error-Message", message}}, message};
}

MockHub::Reply content_reply(const MockHub::Request& request, const std::string& content) {
  MockHub::Reply reply{200, {}, content};
  if (!request.headers.contains("range")) return reply;
  reply.status = 206;
  const size_t first = std::stoul(request.headers.at("range").substr(std::string_view("bytes=").size()));
  reply.headers["Content-Range"] = fmt::format("bytes {}-{}/{}", first, content.size() - 1, content.size());
  reply.body.erase(0, first);
  return reply;
}

}  // namespace

MockHub::Reply MockHub::rate_limited(int seconds_left) {
  return {429,
          {{"RateLimit", fmt::format("\"resolvers\";r=0;t={}", seconds_left)},
           {"RateLimit-Policy", R"("fixed window";"resolvers";q=3000;w=300)"}},
          ""};
}

MockHub::MockHub(std::map<std::string, std::string> files, Fault fault, std::string branch)
    : files_(std::move(files)),
      fault_(std::move(fault)),
      branch_(std::move(branch)),
      server_([this](const Request& request) {
        Reply reply = healthy_reply(request);
        if (fault_) fault_(request, reply);
        return reply;
      }) {}

MockHub::Reply MockHub::list_page(size_t first) const {
  Json page = Json::array({{{"type", "directory"}, {"path", "folder.jsonl"}}});
  for (size_t index = 0; const auto& file : files_) {
    if (index++ / 2 == first / 2) page.push_back({{"type", "file"}, {"path", file.first}});
  }
  Reply reply{200, {}, page.dump()};
  if (first + 2 < files_.size())
    reply.headers["Link"] =
        fmt::format("<{}{}{}?recursive=true&cursor={}>; rel=\"next\"", endpoint(), kTree, branch_, first + 2);
  return reply;
}

MockHub::Reply MockHub::resolve(const Request& request) const {
  const std::string prefix =
      request.path.starts_with("/datasets") ? "/datasets/org/data/resolve/" : "/org/model/resolve/";
  if (!request.path.starts_with(prefix))
    return error_reply(401, "RepoNotFound", "Invalid username or password.");
  const size_t slash = request.path.find('/', prefix.size());
  const std::string revision = request.path.substr(prefix.size(), slash - prefix.size());
  if (revision != branch_ && revision != kCommit)
    return error_reply(404, "RevisionNotFound", "Invalid rev id");
  const std::string name = request.path.substr(slash + 1);
  Reply reply = error_reply(404, "EntryNotFound", "Entry not found");
  if (files_.contains(name) && is_in_lfs(name)) {
    reply = {302,
             {{"Location", endpoint() + std::string(kStorage) + name},
              {"X-Linked-Etag", etag_of(name, files_.at(name))},
              {"X-Linked-Size", std::to_string(files_.at(name).size())}},
             "Found"};
  } else if (files_.contains(name)) {
    reply = {
        307,
        {{"Location", std::string(kResolveCache) + name}, {"X-Linked-Etag", etag_of(name, files_.at(name))}},
        "Temporary Redirect"};
  }
  reply.headers["X-Repo-Commit"] = kCommit;
  return reply;
}

MockHub::Reply MockHub::healthy_reply(const Request& request) const {
  const std::string& path = request.path;
  if (path.starts_with(kTree)) {
    if (!path.substr(kTree.size()).starts_with(branch_ + "?"))
      return error_reply(404, "RevisionNotFound", "Invalid rev id");
    const size_t cursor = path.find("cursor=");
    return list_page(cursor == std::string::npos
                         ? 0
                         : std::stoul(path.substr(cursor + std::string_view("cursor=").size())));
  }
  if (path.starts_with(kStorage)) return content_reply(request, files_.at(path.substr(kStorage.size())));
  if (!path.starts_with(kResolveCache)) return resolve(request);
  const std::string name = path.substr(kResolveCache.size());
  Reply reply = content_reply(request, files_.at(name));
  reply.headers.insert({{"X-Repo-Commit", kCommit}, {"ETag", etag_of(name, files_.at(name))}});
  return reply;
}

}  // namespace prefopt::test
