"""An agent's secrets, as one value that every error, log and transcript is masked with."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from agentregistry import AgentConfig, McpServer, Registry, RegistryError, ResolvedAgent
from libacp import RpcError
from libacp.masking import mask_text
from libacp.toolkit import is_secret_name, mask_strings, masker

_LOOKS_RANDOM = re.compile(r"(?=[A-Za-z]{0,40}\d)[A-Za-z\d]{20}")


@dataclass(frozen=True)
class Secrets:
    """The strings to mask in whatever is shown or stored about one agent.

    Besides `values`, the values of this process's environment variables are masked if their names
    suggest a secret.
    """

    values: frozenset[str] = field(repr=False, default=frozenset())
    settings: frozenset[str] = field(repr=False, default=frozenset())
    """The `values` that are probably no keys, as in a declared `NODE_ENV=production`."""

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
        values = {v for v in values if not (v.startswith("/") and os.path.isdir(v))}  # noqa: PTH112
        variables = [variable for each in declared for variable in each.env.items()]
        keys = {v for name, v in variables if is_secret_name(name) or _LOOKS_RANDOM.search(v)}
        return cls(frozenset(values), frozenset({v for _, v in variables} - keys))

    @property
    def keys(self) -> frozenset[str]:
        """The values to mask even in the agent's reply, which masking a setting would garble."""
        return self.values - self.settings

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
