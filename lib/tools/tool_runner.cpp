#include "tools/tool_runner.h"

#include <utility>

#include "base/error.h"

namespace prefopt {

ToolRunner::ToolRunner(const ToolsConfig& config) : config_(config), servers_(config.parallel.value_or(1)) {
  try {
    definitions_ = servers_[0].emplace(config).list_tools();
  } catch (const RunError& error) {
    throw InputError("{}", error.what());
  }
  if (definitions_.empty()) throw InputError("the server lists no tools; add one, or remove the server");
  if (config.per_episode == true) servers_[0].reset();
  for (Server& server : servers_)
    threads_.emplace_back([this, &server](const std::stop_token& stop) { work(stop, server); });
}

void ToolRunner::work(const std::stop_token& stop, Server& server) {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (!has_task_.wait(lock, stop, [&] { return !tasks_.empty(); }) || stop.stop_requested()) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task(server);
  }
}

std::future<std::vector<ToolResult>> ToolRunner::queue(Task task) {
  const std::scoped_lock lock(mutex_);
  has_task_.notify_one();
  return tasks_.emplace_back(std::move(task)).get_future();
}

std::future<std::vector<ToolResult>> ToolRunner::run(std::vector<ToolCall> calls, Session& session) {
  if (config_.per_episode == true && !session) session = std::make_shared<Server>();
  return queue(Task([this, calls = std::move(calls), session](Server& shared) {
    Server& server = session ? *session : shared;
    std::vector<ToolResult> results;
    for (const ToolCall& call : calls) {
      ToolResult result = call.error.empty() ? (server ? *server : server.emplace(config_)).call(call)
                                             : ToolResult{"Error: " + call.error, true};
      result.text = bounded(result.text, config_.max_result_bytes.value_or(ToolsConfig::kDefaultResultBytes));
      results.push_back(std::move(result));
    }
    return results;
  }));
}

void ToolRunner::close(Session session) {
  if (!session) return;
  queue(Task([session = std::move(session)](Server& /*shared*/) {
    session->reset();
    return std::vector<ToolResult>();
  }));
}

}  // namespace prefopt
