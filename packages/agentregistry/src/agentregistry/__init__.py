"""What is declared: agents, MCP servers and saved sessions, kept in one SQLite database.

The public catalog is in `agentregistry.catalog`, and readers for editors' settings are in
`agentregistry.importers`. Neither is loaded until it is imported.
"""

from agentregistry._agents import Agent
from agentregistry._config import AgentConfig, McpServer, Profile
from agentregistry._errors import (
    ConflictError,
    InvalidError,
    NotFoundError,
    RegistryError,
    StorageError,
)
from agentregistry._folders import state_folder
from agentregistry._registry import Registry, ResolvedAgent
from agentregistry._sessions import SavedSession, SavedTurn

__all__ = [
    "Agent",
    "AgentConfig",
    "ConflictError",
    "InvalidError",
    "McpServer",
    "NotFoundError",
    "Profile",
    "Registry",
    "RegistryError",
    "ResolvedAgent",
    "SavedSession",
    "SavedTurn",
    "StorageError",
    "state_folder",
]
