#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "tools/mcp_client.h"

namespace prefopt {

/// Runs tool calls on threads of its own, so that the model can sample meanwhile. Each thread has a server.
class ToolRunner {
 public:
  /// The server of one episode, if each has its own. It is started by the episode's first call.
  using Session = std::shared_ptr<std::optional<McpClient>>;

  /// Starts a server and lists its tools. Any failure is an InputError.
  explicit ToolRunner(const ToolsConfig& config);

  /// The tools' definitions, in OpenAI's form.
  [[nodiscard]] const Json& definitions() const { return definitions_; }

  /// Queues a turn's calls, which run in order. The future throws a RunError if the server has died.
  std::future<std::vector<ToolResult>> run(std::vector<ToolCall> calls, Session& session);
  /// Ends an episode's server, if it has one.
  void close(Session session);

 private:
  using Server = std::optional<McpClient>;
  using Task = std::packaged_task<std::vector<ToolResult>(Server&)>;

  std::future<std::vector<ToolResult>> queue(Task task);
  void work(const std::stop_token& stop, Server& server);

  ToolsConfig config_;
  std::vector<Server> servers_;
  Json definitions_;
  std::mutex mutex_;
  std::condition_variable_any has_task_;
  std::deque<Task> tasks_;
  std::vector<std::jthread> threads_;  ///< last, so that they end first
};

}  // namespace prefopt
