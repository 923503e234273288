#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace prefopt::test {

/// An HTTP server on the loopback interface, which answers one request at a time.
class LoopbackServer {
 public:
  struct Request {
    std::string method;
    std::string path;
    std::map<std::string, std::string> headers;  ///< by lower-case name
    std::string body{};
  };
  struct Reply {
    int status = 200;
    std::map<std::string, std::string> headers;
    std::string body;
    size_t cut_after = std::string::npos;  ///< closes the connection after so many bytes of the body
  };

  explicit LoopbackServer(std::function<Reply(const Request&)> handler);
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer();

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }
  /// Those since the last call.
  std::vector<Request> take_requests();

 private:
  void answer(int connection);

  std::function<Reply(const Request&)> handler_;
  int listener_;
  std::string endpoint_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace prefopt::test
