"""The default scanner for MCP definitions, arguments and results."""
