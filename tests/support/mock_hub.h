#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace prefopt::test {

/// A hub on the loopback interface that serves its files as the model "org/model" and as the data set
/// "org/data", whose list has two entries on each page.
class MockHub {
 public:
  static constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";

  struct Request {
    std::string method;
    std::string path;
    std::map<std::string, std::string> headers;  ///< by lower-case name
  };
  struct Reply {
    int status = 200;
    std::map<std::string, std::string> headers;
    std::string body;
    size_t cut_after = std::string::npos;  ///< closes the connection after so many bytes of the body
  };
  /// May change the reply that a healthy hub would give.
  using Fault = std::function<void(const Request&, Reply&)>;

  explicit MockHub(std::map<std::string, std::string> files, Fault fault = {});
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub();

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }
  /// Those since the last call.
  std::vector<Request> take_requests();

 private:
  void answer(int connection);
  [[nodiscard]] Reply list_page(size_t first) const;
  [[nodiscard]] Reply healthy_reply(const Request& request) const;

  std::map<std::string, std::string> files_;
  Fault fault_;
  int listener_;
  std::string endpoint_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace prefopt::test
