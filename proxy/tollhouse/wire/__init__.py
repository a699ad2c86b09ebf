"""JSON-RPC envelopes, MCP's headers, and SSE and line framing. No I/O."""
