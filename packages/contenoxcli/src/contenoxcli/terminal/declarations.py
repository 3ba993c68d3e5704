"""How stored agents, servers and sessions are shown."""

import shlex
from datetime import datetime
from typing import Any

from agentregistry import Agent, AgentConfig, McpServer, SavedSession, SavedTurn
from agentregistry.toolkit import StoredOptions


def target(declaration: AgentConfig | McpServer) -> str:
    """What is run or reached, without credentials."""
    shown = declaration.masked()
    if shown.get("chain"):
        return f"chain {shown['chain']}"
    return str(shown["url"] or shlex.join([shown["command"], *shown["args"]]))


def as_typed(options: StoredOptions) -> str:
    """An agent's defaults as a command line."""
    words = []
    for flag, values in masked(options).items():
        words += [word for value in values for word in (flag, value)] or [flag]
    return shlex.join(words)


def masked(options: StoredOptions) -> StoredOptions:
    """Without what looks like a secret, as in `--verify 'TOKEN=… make test'`."""
    from libacp.masking import mask_text

    return {flag: list(map(mask_text, values)) for flag, values in options.items()}


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def as_json(row: Agent | SavedSession | SavedTurn) -> dict[str, Any]:
    return {
        key: value.isoformat() if isinstance(value, datetime) else value
        for key, value in vars(row).items()
    }
