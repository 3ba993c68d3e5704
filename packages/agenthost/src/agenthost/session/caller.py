"""Calls to the agent, with the protocol's errors turned into ours."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TypeVar

from agenthost.errors import AgentError, BadRequest, Hint, HostError, LoginRequired
from agenthost.launch.running import RunningAgent, from_relayed
from libacp import AcpError, InvalidMessage, LimitExceeded, RemoteAgent, RpcError, Unsupported
from libacp import schema as s

R = TypeVar("R")

_NO_METHOD = "It offers no login method; give it credentials as its own manual says."


class Caller:
    """Awaits requests to one agent, and raises a `HostError` for whatever goes wrong."""

    def __init__(self, remote: RemoteAgent, agent: RunningAgent) -> None:
        self.remote = remote
        self.agent = agent
        self.authenticated = False
        self.closed = False
        """Whether we have closed the connection, so that a failed call is not the agent's fault."""

    @property
    def login_methods(self) -> list[s.AuthMethod]:
        return self.remote.handshake.auth_methods if self.remote.handshake else []

    async def call(self, phase: str, request: Awaitable[R]) -> R:
        """Await a request. `phase` is its method, which an error names."""
        try:
            return await request
        except AcpError as error:
            # Do not chain to `error`: a traceback would show the agent's text unmasked.
            ours = self.translate(error, phase)
            raise ours from ours.__cause__

    def translate(self, error: AcpError, phase: str) -> HostError:
        name, secrets = self.agent.launch.agent.name, self.agent.launch.secrets
        # If the agent had exceeded a limit, the connection would be closed. So if it is still open,
        # it was our own message that was too large.
        too_large = isinstance(error, LimitExceeded) and self.remote.conn.close_reason is None
        if too_large or isinstance(error, Unsupported | InvalidMessage):
            return BadRequest(f"cannot send {phase} to {name!r}: {error}")
        if not isinstance(error, RpcError):
            if self.closed:
                return BadRequest(f"the connection to {name!r} is closed")
            return self.agent.failure(error, phase)
        if failure := from_relayed(error, name, phase, secrets):
            return failure
        return self._answered(secrets.mask_error(error), phase)

    def _answered(self, error: RpcError, phase: str) -> AgentError:
        name, answer = self.agent.launch.agent.name, self.agent.launch.secrets.scrub(str(error))
        kind = AgentError
        hint: Hint = ()
        message = f"the agent {name!r} answered {phase} with an error: {answer:.4000}"
        if error.code == s.ErrorCode.AUTHENTICATION_REQUIRED:
            methods, launch = self.login_methods, self.agent.launch
            lines = [f"  {method.name} ({method.id})" for method in methods] or [_NO_METHOD]
            kind, hint = LoginRequired, ("login", name) if methods else ()
            message = "\n".join([f"the agent {name!r} needs a login: {answer:.4000}", *lines])
            if launch.is_sandboxed and launch.profile and (way := launch.profile.keyring_variable):
                message += f"\nA sandbox cannot read a login in your keyring. Set {way} instead."
        elif advice := self.agent.sandbox_advice(answer):
            message, hint = f"{message}\n{advice[0]}", advice[1]
        ours = kind(message, phase=phase, code=error.code, data=error.data, hint=hint)
        ours.__cause__ = error
        return ours
