"""The client that the agent talks to. It feeds the guards, then calls the user's client."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from agenthost.guard import options
from agenthost.guard.local_calls import LocalCall
from agenthost.guard.questions import Answer, Question
from agenthost.guard.stages import Stage
from agenthost.policy import Policy
from agenthost.session.callbacks import refuse_stranger
from agenthost.session.driver import SessionDriver
from agenthost.session.session import Session, Watcher, driver_of
from libacp import Client, RpcError, UnimplementedClient
from libacp import schema as s

# Ids that an agent may use before it has told us which one is the new session's.
_EARLY_SESSIONS = 16

log = logging.getLogger("agenthost")
current_router: ContextVar["Router"] = ContextVar("agenthost.router")
"""Set for a connection's handlers. One harness may serve agents whose session ids are alike."""


class Router(Client):
    """Sessions are guarded under `policy`, or else under that of the harness that serves them.

    `harness` is the client, if that consults the guard itself. Any other client gets only what
    `policy` leaves open. Without `local_calls`, the agent cannot use its files and terminals.
    """

    def __init__(
        self, client: Client, harness: Watcher | None, policy: Policy | None, *, local_calls: bool
    ) -> None:
        self._client = client
        self._local = client if local_calls else UnimplementedClient()
        self._screen = harness is None and policy is not None
        self._warned = False
        self.subagents: dict[str, Session] = {}
        self.local_calls = local_calls
        self.policy = policy
        self.harness = harness
        self.sessions: dict[str, Session] = {}
        self.watchers: WeakKeyDictionary[Session, Watcher] = WeakKeyDictionary()
        self.early: dict[str, Session] = {}
        self.make_early: Callable[[str], Session] | None = None
        # The guard has no say in these, so they go straight to the client.
        for name in (
            "terminal_output",
            "wait_for_terminal_exit",
            "kill_terminal",
            "release_terminal",
        ):
            setattr(self, name, getattr(self._local, name))
        for name in ("complete_elicitation", "extension_request", "extension_notification"):
            setattr(self, name, getattr(client, name))

    @property
    def capabilities(self) -> s.ClientCapabilities:
        return self._client.capabilities

    def find(self, session_id: str) -> Session | None:
        session = self.sessions.get(session_id) or self.early.get(session_id)
        session = session or self.subagents.get(session_id)
        if session is None and self.make_early and len(self.early) < _EARLY_SESSIONS:
            session = self.early[session_id] = self.make_early(session_id)
        return session

    def acting(self, session_id: str) -> Session | None:
        """The session that an action counts for. An unknown id is that of a sub-agent."""
        if session_id not in self.sessions and not self.make_early:
            running = [
                each for each in self.sessions.values() if driver_of(each).unanswered is not None
            ]
            if len(running) == 1:
                self.subagents[session_id] = running[0]
        return self.find(session_id)

    def watch(self, session: Session, harness: Watcher) -> SessionDriver:
        """A harness calls this whenever it serves, since it may sit behind another client."""
        driver, self.watchers[session] = driver_of(session), harness
        driver.guard.policy = self.policy or harness.policy
        return driver

    def require(self, session_id: str) -> Session:
        session = self.acting(session_id)
        if session is None or driver_of(session).guard.stage is Stage.CLOSED:
            raise RpcError(s.ErrorCode.INVALID_PARAMS, f"No open session has the id {session_id}")
        return session

    async def session_update(self, notification: s.SessionNotification) -> None:
        update = notification.update
        if (session := self.sessions.get(theirs := notification.session_id)) is None:
            acts = isinstance(update, s.ToolCall | s.ToolCallProgress)
            session = self.acting(theirs) if acts else self.find(theirs)
            # What a sub-agent does counts. What it says is no part of the reply.
            if session is None or (session.id != theirs and not acts):
                self._warn_of_stray(theirs)
                return await self._client.session_update(notification)
            if session.id != theirs:
                update = _apart(update, theirs)
                notification = notification.model_copy(update={"update": update})
        driver = driver_of(session)
        if driver.guard.stage is Stage.REPLAYING and not driver.guard.state.apply_setting(update):
            return session.history.append(update)
        ended = driver.guard.take(update)
        try:
            if updates := driver.updates:
                await updates._put(update)
            await self._client.session_update(notification)
        finally:
            if ended and (unasked := driver.guard.settle(ended)):
                if unasked.stops_turn:
                    await driver.cancel()
                if watcher := self.watchers.get(session):
                    watcher.on_unasked(session, ended)

    def _warn_of_stray(self, session_id: str) -> None:
        if not self._warned and not self.capabilities.subagents:
            self._warned = True
            log.warning("the agent sent an update for an unknown session, %.80r", session_id)

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        async def ask_the_client(question: Question) -> Answer | None:
            outcome = (await self._client.request_permission(request)).outcome
            return options.chosen(request.options, getattr(outcome, "option_id", None))

        if (session := self.acting(theirs := request.session_id)) is None:
            if self.harness or self._screen:
                return refuse_stranger(request)
            return await self._client.request_permission(request)
        if session.id != theirs:
            request = request.model_copy(update={"tool_call": _apart(request.tool_call, theirs)})
        driver = driver_of(session)
        if self._screen or driver.guard.grants_nothing:
            return await driver.callbacks.permission(request, ask_the_client)
        driver.guard.describe(request)
        with driver.callbacks.waiting_for_a_person():
            return await self._client.request_permission(request)
        return options.response(None)

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        session = self.find(request.session_id) if request.session_id else None
        if session is None:
            return await self._client.create_elicitation(request)
        driver_of(session).guard.note_form(request)
        if not driver_of(session).guard.grants_nothing:
            with driver_of(session).callbacks.waiting_for_a_person():
                return await self._client.create_elicitation(request)
        return s.ElicitationCancelled()

    async def _admitted(self, request: LocalCall) -> Client:
        async def leave_it_to_the_client(question: Question) -> Answer:
            return True

        if self._screen and self.local_calls:
            callbacks = driver_of(self.require(request.session_id)).callbacks
            await callbacks.admit(request, leave_it_to_the_client)
        return self._local

    async def read_text_file(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        return await (await self._admitted(request)).read_text_file(request)

    async def write_text_file(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        return await (await self._admitted(request)).write_text_file(request)

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        return await (await self._admitted(request)).create_terminal(request)


def _apart(call: Any, subagent: str) -> Any:
    """A sub-agent numbers its calls by itself, so their ids could be those of its parent's."""
    return call.model_copy(update={"tool_call_id": f"{subagent}/{call.tool_call_id}"})
