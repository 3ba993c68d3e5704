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
    """The strings to mask in whatever is shown or stored about one agent.

    Besides `values`, the values of this process's environment variables are masked if their names
    suggest a secret.
    """

    values: frozenset[str] = field(repr=False, default=frozenset())

    @classmethod
    def of(cls, agent: ResolvedAgent, *more: str, relays: bool = False) -> Self:
        """Collect the secrets in the declarations of an agent and its MCP servers, plus `more`.

        An agent that `relays`, such as a chain, may pass on the output of any declared agent, so it
        gets the secrets of them all.
        """
        declared: list[AgentConfig | McpServer] = [agent.config, *agent.mcp_servers]
        if relays:
            with suppress(RegistryError), Registry.open() as registry:
                declared += [
                    *(row.config for row in registry.agents.list()),
                    *registry.mcp_servers.list(),
                ]
        values = set(more).union(*(each.secrets() for each in declared))
        # A declared variable often holds a folder. That is no secret, and masking it would garble
        # every path below it.
        return cls(frozenset(v for v in values if not (v.startswith("/") and os.path.isdir(v))))  # noqa: PTH112

    @classmethod
    def of_declared(cls, name: str) -> Self:
        """The secrets of the agent that has run a saved job. It may have been removed since."""
        with suppress(RegistryError), Registry.open() as registry:
            return cls.of(registry.resolve(name))
        return cls()

    @cached_property
    def mask(self) -> Callable[[str], str]:
        """A function that masks only the known values, for text that must otherwise stay intact."""
        return masker(self.values)

    def scrub(self, text: str) -> str:
        """Mask the known values and whatever looks like a secret, such as `token=…`."""
        return mask_text(self.mask(text))

    def mask_error(self, error: RpcError) -> RpcError:
        return RpcError(error.code, self.mask(error.message), mask_strings(error.data, self.mask))
