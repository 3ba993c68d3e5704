"""Declared ACP agents, MCP servers and saved sessions, and the public agent catalog."""
