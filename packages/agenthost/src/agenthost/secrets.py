"""An agent's secrets, as one value that every error, log and transcript is masked with."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from agentregistry import AgentConfig, McpServer, Registry, RegistryError, ResolvedAgent
from libacp import RpcError
from libacp.masking import mask_text
from libacp.toolkit import mask_strings, masker


@dataclass(frozen=True)
class Secrets:
    """Our own variables that are named like secrets are always masked too."""

    values: frozenset[str] = field(repr=False, default=frozenset())

    @classmethod
    def of(cls, agent: ResolvedAgent, *more: str, relays: bool = False) -> Self:
        """All that is hidden when the agent or one of its MCP servers is shown.

        An agent that `relays`, such as a chain, may pass on the words of any declared agent.
        """
        declared: list[AgentConfig | McpServer] = [agent.config, *agent.mcp_servers]
        if relays:
            with suppress(RegistryError), Registry.open() as registry:
                declared += [
                    *(row.config for row in registry.agents.list()),
                    *registry.mcp_servers.list(),
                ]
        values = set(more).union(*(each.secrets() for each in declared))
        # A variable often holds a folder, which is no secret, and is part of every path below it.
        return cls(frozenset(v for v in values if not (v.startswith("/") and os.path.isdir(v))))  # noqa: PTH112

    @cached_property
    def mask(self) -> Callable[[str], str]:
        """Masks the known values only. This is for text that people go on to work with."""
        return masker(self.values)

    def scrub(self, text: str) -> str:
        """Also mask what merely looks like a secret, such as `token=…`. This is for errors."""
        return mask_text(self.mask(text))

    def mask_error(self, error: RpcError) -> RpcError:
        return RpcError(error.code, self.mask(error.message), mask_strings(error.data, self.mask))
