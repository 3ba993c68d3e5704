"""An agent's secrets, as one value that every error, log and transcript is masked with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from agentregistry import Registry, ResolvedAgent
from libacp.masking import mask_text
from libacp.toolkit import masker


@dataclass(frozen=True)
class Secrets:
    """Our own variables that are named like secrets are always masked too."""

    values: frozenset[str] = field(repr=False, default=frozenset())

    @classmethod
    def of(cls, agent: ResolvedAgent, *more: str) -> Self:
        """All that is hidden when the agent or one of its MCP servers is shown."""
        servers = (server.secrets() for server in agent.mcp_servers)
        return cls(frozenset(more).union(agent.config.secrets(), *servers))

    def with_all_in(self, registry: Registry) -> "Secrets":
        """A chain or a gateway passes on the words of other agents, which have other secrets."""
        declared = [
            *(agent.config for agent in registry.agents.list()),
            *registry.mcp_servers.list(),
        ]
        return Secrets(self.values.union(*(each.secrets() for each in declared)))

    @cached_property
    def mask(self) -> Callable[[str], str]:
        """Masks the known values only. This is for text that people go on to work with."""
        return masker(self.values)

    def scrub(self, text: str) -> str:
        """Also mask what merely looks like a secret, such as `token=…`. This is for errors."""
        return mask_text(self.mask(text))
