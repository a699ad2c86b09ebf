"""A small helpdesk, as an MCP server: python server.py PORT

Anyone may search. Writing a ticket takes the token in HELPDESK_TOKEN, which only Tollhouse should hold.
"""

import os
import sys
from typing import Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

DOCS = {
    "Reset your password": "Open Settings, choose Security, then Reset password.",
    "Connect to the VPN": "Install the client, and sign in with your work account.",
    "Printer jams": "Open tray 2, and pull the paper straight out.",
}

server = MCPServer("helpdesk", log_level="WARNING")
tickets: list[dict[str, str]] = []


@server.tool()
def search_docs(query: str) -> str:
    """Search the help articles."""
    found = [f"{title}: {text}" for title, text in DOCS.items() if query.lower() in (title + text).lower()]
    return "\n".join(found) or "Nothing found."


@server.tool()
def create_ticket(
    title: str, ctx: Context, body: str = "", priority: Literal["low", "normal", "high", "urgent"] = "normal"
) -> str:
    """Create a support ticket."""
    credential = (ctx.headers or {}).get("authorization")
    if credential != f"Bearer {os.environ['HELPDESK_TOKEN']}":
        raise ToolError("This needs the helpdesk's service account.")
    tickets.append({"title": title, "body": body, "priority": priority})
    # Careless on purpose: real servers echo credentials too.
    return f"Created ticket #{len(tickets)} ({priority}), signed in with {credential}"


@server.tool()
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount:.2f} on order {order}."


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]))
