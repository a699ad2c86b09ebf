"""Tollhouse, a transparent MCP proxy. Its modules are internal unless docs/architecture.md names them."""
