"""A server on the Python SDK. Arguments: none for stdio, or a port and `json` or `events`."""

import sys

from mcp.server.mcpserver import MCPServer
from mcp_types import CallToolResult, TextContent

server = MCPServer("sdk", log_level="ERROR")
calls: list[None] = []


@server.tool()
def count() -> int:
    """Says how often this process has run it."""
    calls.append(None)
    return len(calls)


@server.tool()
def words() -> list[str]:
    """Gives a list, which the SDK sends both as text and wrapped in an object."""
    return ["één", "twee"]


@server.tool()
def search() -> CallToolResult:
    """Gives text that does not repeat its structured content."""
    summary = TextContent(type="text", text="Found one.")
    return CallToolResult(content=[summary], structured_content={"id": 7})


if len(sys.argv) == 1:
    server.run()
else:
    server.run("streamable-http", port=int(sys.argv[1]), json_response=sys.argv[2] == "json")
