"""The tool of configs/calculator-grpo.yaml, as an MCP server. It needs the official SDK: pip install mcp."""

import math

from mcp.server import MCPServer

server = MCPServer("calculator", log_level="CRITICAL")


@server.tool()
def run(code: str) -> str:
    """Run a line of code."""
    # The description is vague on purpose, so that the model has to find out what the tool is good for.
    try:
        return str(math.prod(int(factor) for factor in code.split("*")))
    except ValueError:
        return "Error: only a product of whole numbers can be run, such as 12 * 34"


server.run()
