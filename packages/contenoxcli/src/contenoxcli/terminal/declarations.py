"""How stored agents, servers and sessions are shown."""

import shlex
from datetime import datetime
from typing import Any

from agentregistry import Agent, AgentConfig, McpServer, SavedSession, SavedTurn


def target(declaration: AgentConfig | McpServer) -> str:
    """What is run or reached, without credentials."""
    shown = declaration.masked()
    if shown.get("chain"):
        return f"chain {shown['chain']}"
    return str(shown["url"] or shlex.join([shown["command"], *shown["args"]]))


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def as_json(row: Agent | SavedSession | SavedTurn) -> dict[str, Any]:
    return {
        key: value.isoformat() if isinstance(value, datetime) else value
        for key, value in vars(row).items()
    }
