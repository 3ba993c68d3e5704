"""The way in: one open database, and the services on it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from agentregistry.agents import Agents
from agentregistry.config import AgentConfig, McpServer
from agentregistry.database import Database
from agentregistry.defaults import AgentDefaults
from agentregistry.errors import ConflictError, NotFoundError
from agentregistry.folders import state_folder
from agentregistry.jobs import JobIndex
from agentregistry.logins import read_logins
from agentregistry.mcp_servers import McpServers
from agentregistry.sessions import Sessions


@dataclass(frozen=True)
class ResolvedAgent:
    """All that a host needs to connect to an agent. It outlives the registry it came from."""

    name: str
    config: AgentConfig
    mcp_servers: tuple[McpServer, ...] = ()
    registry_id: str | None = None
    login_method: str | None = None


class Registry:
    """The declarations in one state folder. Any number of processes may have it open.

    Get one from `Registry.open`, and use it in the thread that opened it.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.folder = database.path.parent
        self.mcp_servers = McpServers(database)
        self.agents = Agents(database, self.mcp_servers)
        self.sessions = Sessions(database)

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None) -> Self:
        """Open the registry in `folder`, by default `state_folder()`, creating it if need be."""
        return cls(Database(state_folder() if folder is None else Path(folder).absolute()))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def resolve(self, name: str) -> ResolvedAgent:
        """Look up an enabled agent, with the MCP servers that it names."""
        agent = self.agents.get(name)
        if not agent.enabled:
            raise ConflictError(f"the agent {name!r} is disabled.", hint=("enable_agent", name))
        try:
            servers = tuple(map(self.mcp_servers.get, agent.config.mcp_servers))
        except NotFoundError as error:
            raise NotFoundError(
                f"the agent {name!r} cannot start: {error}", hint=error.hint
            ) from None
        return ResolvedAgent(
            name, agent.config, servers, agent.registry_id, read_logins(self.folder).get(agent.id)
        )


def resolve_agent(name: str) -> ResolvedAgent:
    """`Registry.resolve`, for a caller that needs nothing else of the registry."""
    with Registry.open() as registry:
        return registry.resolve(name)


def agent_defaults(registry: Registry) -> AgentDefaults:
    return AgentDefaults(registry._database, registry.agents)


def job_index(registry: Registry) -> JobIndex:
    return JobIndex(registry._database)
