"""Declared MCP servers."""

import sqlite3

from agentregistry.config import McpServer, anchored_command
from agentregistry.database import Database
from agentregistry.errors import ConflictError
from agentregistry.names import check_name, not_found


def _read(row: sqlite3.Row) -> McpServer:
    return McpServer.model_validate_json(row["config_json"])


class McpServers:
    """The declared MCP servers, as `Registry.mcp_servers`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, server: McpServer, *, replace: bool = False) -> McpServer:
        """Declare a server. Repeating a declaration changes nothing; another needs `replace`."""
        check_name(server.name)
        command = anchored_command(server.command)
        server = McpServer.parse(server.model_dump() | {"command": command}, server.name)
        with self._database.transaction():
            if not replace and self.find(server.name) not in (None, server):
                raise ConflictError(
                    f"a different MCP server is already named {server.name!r}. "
                    "Choose another name.",
                    hint=("replace",),
                )
            self._database.execute(
                "INSERT OR REPLACE INTO mcp_servers (name, config_json) VALUES (?, ?)",
                server.name,
                server.model_dump_json(),
            )
        return server

    def find(self, name: str) -> McpServer | None:
        return self._database.named(_read, "mcp_servers", name)

    def get(self, name: str) -> McpServer:
        if server := self.find(name):
            return server
        raise not_found("MCP server", name, self._database.names("mcp_servers"), "list_servers")

    def list(self) -> list[McpServer]:
        return self._database.select(_read, "SELECT * FROM mcp_servers ORDER BY name")

    def remove(self, name: str) -> None:
        """Forget a server. An agent that still names it no longer resolves."""
        with self._database.transaction():
            self._database.execute("DELETE FROM mcp_servers WHERE name = ?", self.get(name).name)
