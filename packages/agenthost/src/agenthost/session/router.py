"""The client that the agent talks to: it keeps each session's state, then calls the harness."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from agenthost.session.session import Session
from libacp import Client, RpcError, UnimplementedClient
from libacp import schema as s

# Ids that an agent may use before it has told us which one is the new session's.
_EARLY_SESSIONS = 16

log = logging.getLogger("agenthost")
current_router: ContextVar["Router"] = ContextVar("agenthost.router")
"""Set for a connection's handlers. One harness may serve agents whose session ids are alike."""


class Router(Client):
    def __init__(self, harness: Client, *, machine: bool = True) -> None:
        """Without `machine`, the agent cannot use the harness's files and terminals."""
        self._harness = harness
        self._machine = harness if machine else UnimplementedClient()
        self.sessions: dict[str, Session] = {}
        self.early: dict[str, Session] = {}
        self.make_early: Callable[[str], Session] | None = None
        self._warned = False

    def find(self, session_id: str) -> Session | None:
        session = self.sessions.get(session_id) or self.early.get(session_id)
        if session is None and self.make_early and len(self.early) < _EARLY_SESSIONS:
            session = self.early[session_id] = self.make_early(session_id)
        return session

    def require(self, session_id: str) -> Session:
        session = self.find(session_id)
        if session is None or session._closed:
            raise RpcError(s.ErrorCode.INVALID_PARAMS, f"No open session has the id {session_id}")
        return session

    async def session_update(self, notification: s.SessionNotification) -> None:
        update = notification.update
        session = self.sessions.get(notification.session_id) or self.find(notification.session_id)
        if session is None:
            self._warn_of_stray(notification.session_id)
        elif not session._replaying:
            session._state.apply(update)
            if session._running and session._running.updates:
                await session._running.updates._put(update)
        elif not session._state.apply_setting(update):
            session.history.append(update)
            return
        await self._harness.session_update(notification)

    def _warn_of_stray(self, session_id: str) -> None:
        if not self._warned and not self._harness.capabilities.subagents:
            self._warned = True
            log.warning("the agent sent an update for an unknown session, %.80r", session_id)

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        session = self.find(request.session_id)
        if session is None:
            return await self._harness.request_permission(request)
        # A request describes its tool call, but does not move it on.
        session._state.merge(request.tool_call.model_copy(update={"status": None}))
        if not session._cancelled:
            with session._questions.waiting():
                return await self._harness.request_permission(request)
        return s.RequestPermissionResponse(outcome=s.CancelledPermissionOutcome())

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        session = self.find(request.session_id) if request.session_id else None
        if session is None:
            return await self._harness.create_elicitation(request)
        if not session._cancelled:
            with session._questions.waiting():
                return await self._harness.create_elicitation(request)
        return s.ElicitationCancelled()

    async def read_text_file(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        return await self._machine.read_text_file(request)

    async def write_text_file(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        return await self._machine.write_text_file(request)

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        return await self._machine.create_terminal(request)

    async def terminal_output(self, request: s.TerminalOutputRequest) -> s.TerminalOutputResponse:
        return await self._machine.terminal_output(request)

    async def wait_for_terminal_exit(
        self, request: s.WaitForTerminalExitRequest
    ) -> s.WaitForTerminalExitResponse:
        return await self._machine.wait_for_terminal_exit(request)

    async def kill_terminal(self, request: s.KillTerminalRequest) -> s.KillTerminalResponse:
        return await self._machine.kill_terminal(request)

    async def release_terminal(
        self, request: s.ReleaseTerminalRequest
    ) -> s.ReleaseTerminalResponse:
        return await self._machine.release_terminal(request)

    async def complete_elicitation(self, notification: s.CompleteElicitationNotification) -> None:
        await self._harness.complete_elicitation(notification)

    async def extension_request(self, method: str, params: Any) -> Any:
        return await self._harness.extension_request(method, params)

    async def extension_notification(self, method: str, params: Any) -> None:
        await self._harness.extension_notification(method, params)
