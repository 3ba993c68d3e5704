"""What a connection shares with its sessions: the agent, and how its errors become ours."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from anyio.abc import TaskGroup

from agenthost.errors import (
    AGENT_FAILED,
    AgentError,
    AgentFailed,
    BadRequest,
    HostError,
    LoginRequired,
)
from agenthost.launch import Launcher
from libacp import AcpError, InvalidMessage, LimitExceeded, RemoteAgent, RpcError, Unsupported
from libacp import schema as s

R = TypeVar("R")


@dataclass
class Link:
    remote: RemoteAgent
    launcher: Launcher
    tasks: TaskGroup
    """Tasks that end with the connection."""
    closed: bool = False
    """Whether we have closed the connection. A call that fails then is not the agent's fault."""

    async def call(self, phase: str, request: Awaitable[R]) -> R:
        try:
            return await request
        except AcpError as error:
            raise self.translate(error, phase) from error

    def translate(self, error: AcpError, phase: str) -> HostError:
        name = self.launcher.agent.name
        # A limit that leaves the connection open was passed by us, and not by the agent.
        too_large = isinstance(error, LimitExceeded) and self.remote.conn.close_reason is None
        if too_large or isinstance(error, Unsupported | InvalidMessage):
            return BadRequest(f"cannot send {phase} to {name!r}: {error}")
        if not isinstance(error, RpcError):
            if self.closed or self.tasks.cancel_scope.cancel_called:
                return BadRequest(f"the connection to {name!r} is closed")
            return self.launcher.failure(error, phase)
        if isinstance(error.data, dict) and isinstance(gone := error.data.get(AGENT_FAILED), dict):
            code, masked = gone.get("exitCode"), self.launcher.masked
            return AgentFailed(
                f"behind {name!r}, {masked(error.message[:16000])}",
                phase=phase,
                exit_code=code if type(code) is int else None,
                stderr=masked(str(gone.get("stderr", ""))[:16000]),
            )
        answer = self.launcher.masked(str(error))[:4000]
        if error.code != s.ErrorCode.AUTHENTICATION_REQUIRED:
            message = f"the agent {name!r} answered {phase} with an error: {answer}"
            return AgentError(message, phase=phase, code=error.code, data=error.data)
        methods = self.remote.handshake.auth_methods if self.remote.handshake else []
        lines = [f"the agent {name!r} needs a login: {answer}"]
        lines += [f"  {method.name} ({method.id})" for method in methods]
        lines.append(
            f"Run `contenox agent login {name}` to log in by one of these."
            if methods
            else "It offers no login method; give it credentials as its own manual says."
        )
        return LoginRequired("\n".join(lines), phase=phase, code=error.code, data=error.data)
