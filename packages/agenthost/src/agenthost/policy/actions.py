"""The words of a policy: what is judged, and what the answer can be."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agenthost.errors import PolicyError

Decision = Literal["allow", "ask", "deny"]
Argv = tuple[str, ...]
Command = str | Argv

# From the loosest to the strictest.
DECISIONS: tuple[Decision, ...] = ("allow", "ask", "deny")
FILE_KINDS = ("read", "edit", "delete", "move", "search")
TOOL_KINDS = (*FILE_KINDS, "execute", "think", "fetch", "switch_mode", "other")
# Whatever an agent calls an MCP tool, rules know it as `mcp__SERVER__TOOL`.
MCP_PREFIX = "mcp__"


@dataclass(frozen=True)
class Action:
    """Something that an agent wants to do.

    A `command` that is a string is a shell line; a tuple is an argv, and is never parsed again.
    `env` names the variables that the agent sets for it.

    `tool` is the name of the agent's tool, or "" if the agent does not tell it. It is None if the
    action is no call of a tool, as when the host writes a file.
    """

    kind: str
    paths: tuple[Path, ...] = ()
    command: Command | None = None
    env: tuple[str, ...] = ()
    tool: str | None = None


@dataclass(frozen=True)
class Verdict:
    """A decision, with the rule or default that made it."""

    decision: Decision
    reason: str
    by_rule: bool = False


def as_tuple(values: str | Iterable[str]) -> tuple[str, ...]:
    """Take a bare string as one value, not as its letters."""
    return (values,) if isinstance(values, str) else tuple(values)


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    """Of equally strict verdicts, the first."""
    return max(verdicts, key=lambda verdict: DECISIONS.index(verdict.decision))


def known_kind(kind: str) -> str:
    return kind if kind in TOOL_KINDS else "other"


def parse_kinds(names: str | Iterable[str]) -> tuple[str, ...]:
    """Check the names of tool kinds, and spell out "all"."""
    kinds = as_tuple(names)
    for kind in kinds:
        if kind != "all" and kind not in TOOL_KINDS:
            raise PolicyError(f"unknown kind {kind!r}; use {', '.join(TOOL_KINDS)} or all")
    return TOOL_KINDS if "all" in kinds else kinds
