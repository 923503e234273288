#include "tools/mcp_client.h"

#include <algorithm>
#include <utility>

#include "base/console/stop.h"
#include "base/error.h"
#include "base/os/files.h"
#include "base/quantities.h"
#include "base/stopwatch.h"
#include "base/text/unicode.h"
#include "config/options/online_types.h"
#include "data/rows/messages.h"

namespace prefopt {

namespace {

constexpr double kStartSeconds = 120;
constexpr size_t kLongestMessage = size_t{16} << 20;

/// The text of a `tools/call` result. Anything that is not text is only named.
std::string text_of_result(const Json& result) {
  std::string text;
  for (const Json& part : member(result, "content")) {
    const Json& own = member(part.contains("resource") ? part["resource"] : part, "text");
    text += (text.empty() ? "" : "\n") +
            (own.is_string() ? json_as_text(own) : fmt::format("[{}]", json_as_text(member(part, "type"))));
  }
  const Json& structured = member(result, "structuredContent");
  return text.empty() && !structured.is_null() ? dump_json(structured) : text;
}

}  // namespace

McpClient::McpClient(ToolsConfig config) : config_(std::move(config)) { start(); }

McpClient::~McpClient() {
  if (server_) server_->let_finish();
}

void McpClient::start() {
  std::vector<std::string> command = config_.command.value_or(std::vector<std::string>());
  name_ = fmt::format("the tools' server ({})", command.at(0));
  for (std::string& word : command) word = expand_home(word);
  require_program("the server's program", command[0]);
  // The model chooses what a tool does, and the result is stored, so the server gets none of prefopt's keys.
  server_.reset();
  server_ = std::make_unique<Subprocess>(
      command, std::vector<std::string>{kJudgeKeyVariable, "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN",
                                        "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD"});
  output_.clear();
  searched_ = 0;
  skips_line_ = false;
  // A server answers with a version of its own if it lacks this one. All versions list and call tools alike.
  require("initialize", {{"protocolVersion", "2025-11-25"},
                         {"capabilities", Json::object()},
                         {"clientInfo", {{"name", "prefopt"}, {"version", PREFOPT_VERSION}}}});
  send({{"method", "notifications/initialized"}});
}

void McpClient::send(Json message) {
  message["jsonrpc"] = "2.0";
  server_->send(dump_json(message) + "\n");
}

std::optional<Json> McpClient::take_message() {
  for (;;) {
    const size_t end = output_.find('\n', searched_);
    if (end == std::string::npos) break;
    const std::string line = output_.substr(0, end);
    output_.erase(0, end + 1);
    searched_ = 0;
    // A tool's own print is passed over, even if it has no newline and so precedes a message.
    const size_t start = std::min(line.find(R"({"jsonrpc")"), line.starts_with('{') ? 0 : line.size());
    if (std::exchange(skips_line_, false) || start == line.size()) continue;
    try {
      return parse_json(to_utf8(line.substr(start)));
    } catch (const InputError&) {
      continue;
    }
  }
  const bool overflows = !skips_line_ && output_.size() > kLongestMessage;
  const bool is_response = overflows && output_.starts_with('{');
  if (skips_line_ |= overflows; skips_line_) output_.clear();
  searched_ = output_.size();
  if (!is_response) return std::nullopt;
  return Json{{"id", last_id_},
              {"error", {{"message", "the result is larger than " + format_bytes(kLongestMessage)}}}};
}

std::optional<Json> McpClient::request(const char* method, Json parameters, double seconds) {
  send({{"id", ++last_id_}, {"method", method}, {"params", std::move(parameters)}});
  for (const Stopwatch waited; waited.seconds() < seconds && !stop_requested();) {
    std::optional<Json> message = take_message();
    if (!message) {
      const std::optional<std::string> piece = server_->read();
      if (!piece)
        throw RunError("{} {} during {}; its own messages are above", name_,
                       server_->failure().empty() ? "ended" : server_->failure(), method);
      output_ += *piece;
    } else if (!message->contains("method")) {
      if (member(*message, "id") == last_id_) return message;
    } else if (message->contains("id")) {
      send((*message)["method"] == "ping"
               ? Json{{"id", (*message)["id"]}, {"result", Json::object()}}
               : Json{{"id", (*message)["id"]},
                      {"error", {{"code", -32601}, {"message", "Method not found"}}}});
    }
  }
  return std::nullopt;
}

Json McpClient::require(const char* method, Json parameters) {
  const double seconds = std::max(kStartSeconds, config_.timeout_seconds.value_or(0));
  const std::optional<Json> response = request(method, std::move(parameters), seconds);
  if (!response)
    throw RunError("{} did not answer {} within {} s; it must speak MCP on its standard input and output",
                   name_, method, seconds);
  if (!member(*response, "result").is_object())
    throw RunError("{} refused {}: {}", name_, method,
                   printable(bounded(dump_json(member(*response, "error")), 300)));
  return (*response)["result"];
}

Json McpClient::list_tools() {
  constexpr int kMostPages = 1000;
  Json tools = Json::array(), parameters = Json::object();
  for (int page = 0; page < kMostPages; ++page) {
    const Json result = require("tools/list", parameters);
    for (const Json& tool : member(result, "tools")) {
      if (!member(tool, "name").is_string() || !member(tool, "inputSchema").is_object())
        throw RunError("{} lists a tool without a name or an inputSchema", name_);
      const Json& description = member(tool, "description");
      tools.push_back({{"type", "function"},
                       {"function",
                        {{"name", tool["name"]},
                         {"description", description.is_string() ? description : ""},
                         {"parameters", tool["inputSchema"]}}}});
    }
    if (!member(result, "nextCursor").is_string()) return tools;
    parameters["cursor"] = result["nextCursor"];
  }
  throw RunError("{} lists more than the limit of {} pages of tools", name_, kMostPages);
}

ToolResult McpClient::call(const ToolCall& call) {
  constexpr double kPingSeconds = 1;
  const double seconds = config_.timeout_seconds.value_or(ToolsConfig::kDefaultTimeout);
  const std::optional<Json> response =
      request("tools/call", {{"name", call.name}, {"arguments", call.arguments}}, seconds);
  if (!response) {
    send({{"method", "notifications/cancelled"}, {"params", {{"requestId", last_id_}}}});
    if (!request("ping", Json::object(), kPingSeconds) && !stop_requested()) start();
    return {fmt::format("Error: the tool did not answer within {} seconds", seconds), true};
  }
  const Json& result = member(*response, "result");
  if (!result.is_object())
    return {"Error: " + json_as_text(member(member(*response, "error"), "message")), true};
  return {text_of_result(result), member(result, "isError") == true};
}

}  // namespace prefopt
