"""What the parts of one relayed connection share."""

from dataclasses import dataclass

from anyio.abc import TaskGroup

from agenthost.gateway.audit import Trail
from agenthost.gateway.upstream import Upstream
from agenthost.launch import Launcher
from libacp import Conn


@dataclass(frozen=True)
class Ends:
    client: Conn
    agent: Upstream
    launcher: Launcher
    trail: Trail
    tasks: TaskGroup
    """Tasks that end with the connection."""
