#include "support/loopback_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/text/unicode.h"

namespace prefopt::test {

LoopbackServer::LoopbackServer(std::function<Reply(const Request&)> handler)
    : handler_(std::move(handler)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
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

LoopbackServer::~LoopbackServer() {
  ::shutdown(listener_, SHUT_RDWR);
  thread_.join();
  ::close(listener_);
}

std::vector<LoopbackServer::Request> LoopbackServer::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void LoopbackServer::answer(int connection) {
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
  const size_t length =
      request.headers.contains("content-length") ? std::stoul(request.headers["content-length"]) : 0;
  for (char c = 0; request.body.size() < length && ::read(connection, &c, 1) == 1;) request.body += c;
  const Reply reply = handler_(request);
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
