"""An agent's secrets, as one value that every error, log and transcript is masked with."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from agentregistry import AgentConfig, McpServer, Registry, RegistryError, ResolvedAgent
from libacp import RpcError
from libacp.masking import mask_text
from libacp.toolkit import Masker, is_secret_name, mask_strings

_LOOKS_RANDOM = re.compile(
    r"(?=[A-Za-z]{0,40}\d)[A-Za-z\d]{20}|(?i:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})"
)
_SHORT_SECRET_NAME = re.compile(r"(?i)(?:^|[-_])(?:auth|key|pass|pat|pwd?|sig|signature)$")
# A name can go on after the word that matters, as `DB_PASSWORD_PROD` and `API_KEY_2` do. But some
# endings show that it is only about a secret, as in `TOKEN_FILE`.
_SECRET_WORD = r"(?i)(?:key|token|secret|pass(?:word|wd|phrase)?|cred(?:ential)?s|headers)(?![a-z])"
_ABOUT_A_SECRET = r"(?i)[-_](?:file|path|dir|url|name|type|mode|method|limit|ttl|helper)$"
# Dashes can cut a random key into short pieces. It still changes between small letters, capitals
# and digits more often than a name does.
_CHANGE_OF_KIND = r"[a-z\d][A-Z]|\d[a-z]"
_PLAIN_WORDS = re.compile(r"[a-z/,_ -]+")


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
        keys = set(more).union(*(_without_settings(each).secrets() for each in declared))
        return cls(frozenset(values), frozenset(values - keys))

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
    def mask(self) -> Masker:
        """A function that masks only the known values, for text that must otherwise stay intact."""
        return Masker(self.values)

    @cached_property
    def mask_keys(self) -> Masker:
        """Like `mask`, for text that a person must be able to read in full, such as a question."""
        return Masker(self.keys)

    def scrub(self, text: str) -> str:
        """Mask the known values and whatever looks like a secret, such as `token=…`."""
        return mask_text(self.mask(text))

    def mask_error(self, error: RpcError) -> RpcError:
        return RpcError(error.code, self.mask(error.message), mask_strings(error.data, self.mask))


def _without_settings(declared: AgentConfig | McpServer) -> AgentConfig | McpServer:
    """A declaration with only those variables, headers and query values that may be keys."""

    def is_key(name: str, value: str) -> bool:
        named = is_secret_name(name) or _SHORT_SECRET_NAME.search(name)
        has_word = re.search(_SECRET_WORD, name) and not re.search(_ABOUT_A_SECRET, name)
        words = re.findall(r"[\w-]{16,}", value)
        is_jumbled = any(len(re.findall(_CHANGE_OF_KIND, word)) >= 4 for word in words)
        return bool(named or has_word or is_jumbled or _LOOKS_RANDOM.search(value))

    # What is sent to a server is more often a key than a variable is, so it must be plain words.
    def is_sent_key(name: str, value: str) -> bool:
        return is_key(name, value) or not _PLAIN_WORDS.fullmatch(value)

    env = {name: value for name, value in declared.env.items() if is_key(name, value)}
    # A setting can hold a key, as a database's URL holds its password.
    for name, value in declared.env.items():
        if name not in env:
            inner = AgentConfig.model_construct(env={name: value}).secrets() - {value}
            names_a_key = "://" in value or mask_text(value) != value
            kept = (part for part in inner if names_a_key or not _PLAIN_WORDS.fullmatch(part))
            env |= {f"{name}.{number}": part for number, part in enumerate(kept)}
    changed: dict[str, object] = {"env": env}
    if isinstance(declared, McpServer):
        changed["headers"] = {n: v for n, v in declared.headers.items() if is_sent_key(n, v)}
    if declared.url:
        changed["url"] = re.sub(
            r"(?<=[?&])([^=&#]*)=([^&#]*)",
            lambda pair: pair[0] if is_sent_key(pair[1], pair[2]) else "",
            declared.url,
        )
    return declared.model_copy(update=changed)
