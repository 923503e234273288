#include "support/mock_hub.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sstream>

#include "base/hash.h"
#include "base/unicode.h"
#include "support/files.h"

namespace prefopt::test {

constexpr std::string_view kTree = "/api/datasets/org/data/tree/main?recursive=true";

MockHub::MockHub(std::map<std::string, std::string> files, Fault fault)
    : files_(std::move(files)),
      fault_(std::move(fault)),
      listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_, generic, size) != 0 || ::listen(listener_, 8) != 0 ||
      ::getsockname(listener_, generic, &size) != 0) {
    throw RunError("cannot listen on the loopback interface");
  }
  endpoint_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = ::accept(listener_, nullptr, nullptr)) >= 0; ::close(connection))
      answer(connection);
  });
}

MockHub::~MockHub() {
  ::shutdown(listener_, SHUT_RDWR);
  thread_.join();
  ::close(listener_);
}

std::vector<MockHub::Request> MockHub::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

MockHub::Reply MockHub::list_page(size_t first) const {
  Json page = Json::array({{{"type", "directory"}, {"path", "folder.jsonl"}}});
  for (size_t index = 0; const auto& file : files_) {
    if (index++ / 2 == first / 2) page.push_back({{"type", "file"}, {"path", file.first}});
  }
  Reply reply{200, {}, page.dump()};
  if (first + 2 < files_.size())
    reply.headers["Link"] = fmt::format("<{}{}&cursor={}>; rel=\"next\"", endpoint_, kTree, first + 2);
  return reply;
}

MockHub::Reply MockHub::healthy_reply(const Request& request) const {
  const auto missing = [](int status, const char* code) {
    return Reply{status, {{"X-Error-Code", code}}, "no"};
  };
  if (request.path.starts_with(kTree)) {
    const size_t cursor = request.path.find("cursor=");
    return list_page(cursor == std::string::npos
                         ? 0
                         : std::stoul(request.path.substr(cursor + std::string_view("cursor=").size())));
  }
  const std::string prefix =
      request.path.starts_with("/datasets") ? "/datasets/org/data/resolve/" : "/org/model/resolve/";
  if (!request.path.starts_with(prefix)) return missing(401, "RepoNotFound");
  const size_t slash = request.path.find('/', prefix.size());
  const std::string revision = request.path.substr(prefix.size(), slash - prefix.size());
  if (revision != "main" && revision != kCommit) return missing(404, "RevisionNotFound");
  const auto file = files_.find(request.path.substr(slash + 1));
  if (file == files_.end()) return missing(404, "EntryNotFound");

  const Scratch scratch;
  const std::string etag = sha256_of_file(scratch.write("file", file->second));
  Reply reply{200, {{"X-Repo-Commit", kCommit}, {"ETag", "\"" + etag + "\""}}, file->second};
  if (request.headers.contains("range")) {
    reply.status = 206;
    const size_t first = std::stoul(request.headers.at("range").substr(std::string_view("bytes=").size()));
    reply.headers["Content-Range"] =
        fmt::format("bytes {}-{}/{}", first, reply.body.size() - 1, reply.body.size());
    reply.body.erase(0, first);
  }
  return reply;
}

void MockHub::answer(int connection) {
  std::string head;
  for (char c = 0; !head.ends_with("\r\n\r\n") && ::read(connection, &c, 1) == 1;) head += c;
  std::istringstream lines(head);
  Request request;
  lines >> request.method >> request.path;
  for (std::string line; std::getline(lines, line);) {
    const size_t colon = line.find(':');
    if (colon != std::string::npos)
      request.headers[to_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
  Reply reply = healthy_reply(request);
  if (fault_) fault_(request, reply);
  {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
  }
  std::string text = fmt::format("HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status,
                                 reply.body.size());
  for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
  text += "\r\n" + (request.method == "HEAD" ? "" : reply.body.substr(0, reply.cut_after));
  ::send(connection, text.data(), text.size(), MSG_NOSIGNAL);
}

}  // namespace prefopt::test
