"""The basic types of a policy: the action that is judged, and the verdict on it."""

import shlex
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
CHANGING_KINDS = ("edit", "delete", "move")
TOOL_KINDS = (*FILE_KINDS, "execute", "think", "fetch", "switch_mode", "other")
# Whatever an agent calls an MCP tool, rules know it as `mcp__SERVER__TOOL`.
MCP_PREFIX = "mcp__"
PATCH_TOOL = "apply_patch"
"""The built-in editing tool of several agents. It is not the tool `patch` of an MCP server."""


@dataclass(frozen=True)
class Action:
    """Something that an agent wants to do, as a policy judges it.

    `kind` is an ACP tool kind, such as `edit` or `execute`, and `paths` are what it works on. A
    `command` that is a string is a shell line; a tuple is an argv. `env` names the variables that
    the agent sets for the command.

    `tool` is the name of the agent's tool, or "" if the agent does not give it. It is None if the
    action is not a tool call, as when the agent asks the host to write a file.
    """

    kind: str
    paths: tuple[Path, ...] = ()
    command: Command | None = None
    env: tuple[str, ...] = ()
    tool: str | None = None


@dataclass(frozen=True)
class Verdict:
    """A policy's decision on an action: `allow`, `ask` or `deny`.

    `reason` explains it to a person. `by_rule` is true if a rule decided, and false if the setting
    for the action's kind did. `outside` is a path that the action would change, and that allowing
    its kind does not cover.
    """

    decision: Decision
    reason: str
    by_rule: bool = False
    outside: Path | None = None


def as_tuple(values: str | Iterable[str]) -> tuple[str, ...]:
    """Take a bare string as one value, not as its letters."""
    return (values,) if isinstance(values, str) else tuple(values)


def as_line(command: Command) -> str:
    """A command as a person would type it."""
    return command if isinstance(command, str) else shlex.join(command)


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    """The strictest of the verdicts, or the first such if there is a tie."""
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
