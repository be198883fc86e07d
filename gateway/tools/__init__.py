"""Built-in tools, MCP servers and permissions."""
