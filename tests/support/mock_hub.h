#pragma once

#include "support/loopback_server.h"

namespace prefopt::test {

/// A hub on the loopback interface that serves its files as the model "org/model" and as the data set
/// "org/data", whose list has two entries on each page. Its replies are those that huggingface_hub's source
/// expects. A file that git holds has git's SHA-1 for an etag and lies behind a relative redirect. A large
/// one has a SHA-256 and lies in a storage that knows neither commit nor etag.
class MockHub {
 public:
  static constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";

  using Request = LoopbackServer::Request;
  using Reply = LoopbackServer::Reply;
  /// May change the reply that a healthy hub would give.
  using Fault = std::function<void(const Request&, Reply&)>;

  /// The reply to a client that has used up its requests.
  static Reply rate_limited(int seconds_left);

  /// `branch` is the one revision besides the commit, as a URL spells it.
  explicit MockHub(std::map<std::string, std::string> files, Fault fault = {}, std::string branch = "main");
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;

  [[nodiscard]] const std::string& endpoint() const { return server_.endpoint(); }
  /// Those since the last call.
  std::vector<Request> take_requests() { return server_.take_requests(); }

 private:
  [[nodiscard]] Reply list_page(size_t first) const;
  [[nodiscard]] Reply resolve(const Request& request) const;
  [[nodiscard]] Reply healthy_reply(const Request& request) const;

  std::map<std::string, std::string> files_;
  Fault fault_;
  std::string branch_;
  LoopbackServer server_;
};

}  // namespace prefopt::test
