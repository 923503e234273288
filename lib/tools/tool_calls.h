#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"

namespace prefopt {

/// The way that a model writes its tool calls.
enum class CallForm : uint8_t {
  hermes,   ///< `<tool_call>{"name": …, "arguments": …}</tool_call>`, as in Qwen 2.5 and 3, Granite 4 and
            ///< SmolLM3
  xml,      ///< `<tool_call><function=NAME><parameter=KEY>…`, as in Qwen3.5
  llama,    ///< a turn that is only `{"name": …, "parameters": …}`
  mistral,  ///< `[TOOL_CALLS]` and a JSON list, or `[TOOL_CALLS]NAME[ARGS]{…}`
  granite,  ///< `<|tool_call|>` and a JSON list, as in Granite 3
  harmony   ///< ` to=functions.NAME`, the rest of a header, and `<|message|>{…}`, as in gpt-oss
};

struct ToolCall {
  std::string name{};
  Json arguments = Json::object();
  std::string error{};  ///< what is wrong with a malformed call
};

struct ToolResult {
  std::string text;
  bool is_error = false;
};

struct ParsedTurn {
  std::string content;  ///< the text before the first call
  std::vector<ToolCall> calls;
};

/// Finds the calls in a turn without its reasoning. `tools` has their definitions, in OpenAI's form.
ParsedTurn parse_calls(CallForm form, std::string_view reply, const Json& tools);

/// A turn and its calls' results, as chat templates take them.
Json exchange_messages(const ParsedTurn& turn, const std::vector<ToolResult>& results);

/// Cuts a text to at most `bytes` of UTF-8, and marks the cut.
std::string bounded(std::string_view text, size_t bytes);

}  // namespace prefopt
