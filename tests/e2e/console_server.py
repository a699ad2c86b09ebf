"""The upstream of the console's tests: python console_server.py PORT. It counts what has run."""

import sys
from collections import Counter
from typing import Any

from mcp.server.mcpserver import MCPServer

server = MCPServer("helpdesk", log_level="WARNING")
runs = Counter()


@server.tool()
def search_docs(query: str) -> str:
    """Search the help articles."""
    return f"3 articles about {query}"


@server.tool()
def read_customer(name: str) -> str:
    """Read a customer's record."""
    return f"{name} lives at 1 Main Street"


@server.tool()
def create_ticket(title: str, body: str = "", priority: str = "normal", fields: Any = None) -> str:
    """Create a support ticket."""
    runs[title] += 1
    return f"Created ticket #{runs.total()}"


@server.tool()
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    runs[order] += 1
    return f"Refunded {amount:.2f} on order {order}."


@server.tool()
def exec_sql(statement: str) -> str:
    """Run an SQL statement on the <b>production</b> database.\u200b"""
    return "1 row"


@server.tool()
def count_runs(name: str) -> str:
    """Get the number of tickets or refunds with this name."""
    return str(runs[name])


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]))
