#pragma once

#include <string>

#include "base/json/json.h"
#include "support/files.h"

namespace prefopt::test {

/// An MCP server whose messages are those of the official Python SDK's. It lists its tools on two pages, and
/// adds a line to the file `starts` beside it. The tool `count` says how often it has been called, and `act`
/// does what its argument says.
inline constexpr const char* kMcpServer = R"sh(
here=$(dirname "$0"); echo >> "$here/starts"; calls=0
result() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
text() { result "{\"content\":[{\"text\":\"$1\",\"type\":\"text\"}],\"isError\":${2:-false}}"; }
tool() { echo "{\"description\":\"\",\"inputSchema\":{\"type\":\"object\"},\"name\":\"$1\"}"; }
while read -r line; do
  id=${line#'{"id":'}; id=${id%%,*}
  case $line in
    *'"initialize"'*) result '{"capabilities":{"tools":{}},"protocolVersion":"2025-11-25","serverInfo":{"name":"a","version":""}}' ;;
    *'"cursor"'*) result "{\"tools\":[$(tool act)]}" ;;
    *'"tools/list"'*) result "{\"nextCursor\":\"2\",\"tools\":[$(tool count)]}" ;;
    *'"ping"'*) result '{}' ;;
    *'"count"'*) [ -e "$here/dies" ] && exit 7; rm "$here/slow" 2>/dev/null && sleep 7
      calls=$((calls + 1)); text "$calls" ;;
    *'"secret"'*) printf 'no newline'; text "key ${PREFOPT_JUDGE_KEY:-absent}" ;;
    *'"fail"'*) text 'Error executing tool act' true ;;
    *'"refuse"'*) printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32602,"message":"Invalid params"}}\n' "$id" ;;
    *'"chatter"'*) echo 'a print'; echo '{"jsonrpc":"2.0","method":"notifications/message"}'
      echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"method\":\"ping\"}"; read -r pong; case $pong in *'"result":{}'*) text pong ;; esac ;;
    *'"ignore"'*) ;;
    *'"hang"'*) sleep 600 ;;
    *'"long"'*) text "$(head -c 100000 /dev/zero | tr '\0' a)" ;;
    *'"flood"'*) printf '{"jsonrpc":"2.0","id":%s,"result":"' "$id"; head -c 20000000 /dev/zero | tr '\0' a; echo '"}' ;;
    *'"die"'*) exit 7 ;;
  esac
done
)sh";

/// A chat template with calls in the Hermes form, and short enough for the tiny model.
inline constexpr const char* kHermesTemplate =
    "{% for t in tools or [] %}{{ t.function.name }}{{ t.function.description }} {% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>{{ {'name': c.function.name}|tojson }}</tool_call>{% endfor "
    "%}"
    "<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}";

}  // namespace prefopt::test
