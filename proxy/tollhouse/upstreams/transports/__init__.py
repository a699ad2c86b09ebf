"""How messages reach an MCP server: a process, Streamable HTTP or the old SSE. `Dialer` picks one."""
