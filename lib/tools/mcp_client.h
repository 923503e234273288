#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/os/subprocess.h"
#include "config/config.h"
#include "tools/tool_calls.h"

namespace prefopt {

/// A client of the Model Context Protocol, with its own server on standard input and output. It has one
/// request open at a time. Every method throws a RunError if the server has died.
class McpClient {
 public:
  /// Starts the server, and agrees on the protocol.
  explicit McpClient(ToolsConfig config);
  McpClient(const McpClient&) = delete;
  McpClient& operator=(const McpClient&) = delete;
  ~McpClient();

  /// The server's tools, in OpenAI's form.
  Json list_tools();
  /// Calls a tool. A failure or a timeout is a result too. A server that no longer answers is restarted.
  ToolResult call(const ToolCall& call);

 private:
  void start();
  void send(Json message);
  /// Returns the response, or nothing after `seconds` or a request to stop.
  std::optional<Json> request(const char* method, Json parameters, double seconds);
  /// Returns the result of a request that must succeed.
  Json require(const char* method, Json parameters);
  /// Takes the next whole line from the output that has been read.
  std::optional<Json> take_message();

  ToolsConfig config_;
  std::string name_;
  std::unique_ptr<Subprocess> server_;
  std::string output_;       ///< the output that has not been parsed
  size_t searched_ = 0;      ///< the bytes of `output_` that are known to have no newline
  bool skips_line_ = false;  ///< set within a line that is too long
  int64_t last_id_ = 0;
};

}  // namespace prefopt
