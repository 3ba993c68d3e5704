"""What is declared: agents, MCP servers and saved sessions, kept in one SQLite database.

The public catalog is in `agentregistry.catalog`, and readers for editors' settings are in
`agentregistry.importers`. Neither is loaded until it is imported.
"""

from agentregistry.agents import Agent
from agentregistry.config import AgentConfig, McpServer, Profile
from agentregistry.errors import (
    ConflictError,
    InvalidError,
    NotFoundError,
    RegistryError,
    StorageError,
)
from agentregistry.exports import claim_exports
from agentregistry.folders import state_folder
from agentregistry.registry import Registry, ResolvedAgent
from agentregistry.sessions import SavedSession, SavedTurn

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
claim_exports(__name__)
