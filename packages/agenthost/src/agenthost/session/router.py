"""The ACP client that the agent talks to. It updates the guards, then calls the user's client."""

from __future__ import annotations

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
from libacp.toolkit import take_text_that_follows

# How many unknown session ids are tracked while a `session/new` awaits its answer.
_EARLY_SESSIONS = 16

log = logging.getLogger("agenthost")
current_router: ContextVar[Router] = ContextVar("agenthost.router")
"""The router of the connection whose message is being handled.

One harness may serve several agents that use the same session ids, so an id alone is not enough to
find a session.
"""


class Router(Client):
    """Routes each message from an agent to its session, and then to the user's `client`.

    There are three cases. If the client is a `Harness`, it is also passed as `harness`, and it
    consults the guard itself, under `policy` or else its own. Any other client with a `policy` is
    screened: the router applies the guard, and passes on the permission requests that need approval
    and the file and terminal calls that are not denied. With no policy, the client decides.

    Without `local_calls`, the agent's file and terminal calls never reach the client.
    """

    def __init__(
        self, client: Client, harness: Watcher | None, policy: Policy | None, *, local_calls: bool
    ) -> None:
        self._client = client
        self._local = client if local_calls else UnimplementedClient()
        self._screen = harness is None and policy is not None
        self._warned = False
        self.subagents: dict[str, Session] = {}
        """For each sub-agent's session id, the session whose turn it belongs to."""
        self.local_calls = local_calls
        self.policy = policy
        self.harness = harness
        self.sessions: dict[str, Session] = {}
        self.watchers: WeakKeyDictionary[Session, Watcher] = WeakKeyDictionary()
        self.early: dict[str, Session] = {}
        """Sessions whose ids the agent has used while a `session/new` awaits its answer."""
        self.make_early: Callable[[str], Session] | None = None
        """Creates such a session. It is set only during a `session/new`."""
        # The guard has no say in these, so they go straight to the client.
        for name in (
            "terminal_output",
            "wait_for_terminal_exit",
            "kill_terminal",
            "release_terminal",
        ):
            setattr(self, name, getattr(self._local, name))
        for name in (
            "auth_status_update",
            "complete_elicitation",
            "extension_request",
            "extension_notification",
        ):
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
        """The session that is accountable for an action under this id.

        Some agents run sub-agents under ids that we have never seen. If exactly one turn is
        running, such an id is attributed to it, so that its policy applies.
        """
        if session_id not in self.sessions and not self.make_early:
            running = [
                each for each in self.sessions.values() if driver_of(each).unanswered is not None
            ]
            if len(running) == 1:
                self.subagents[session_id] = running[0]
        return self.find(session_id)

    def watch(self, session: Session, harness: Watcher) -> SessionDriver:
        """Attach a harness to a session, for its policy and its hooks, and return the driver.

        A harness calls this whenever it serves a request. It may be wrapped in another client, in
        which case the router cannot know of it in advance.
        """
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
            # A sub-agent's tool calls count as the parent's, but its text is not in the reply.
            if session is None or (session.id != theirs and not acts):
                self._warn_of_stray(theirs)
                return await self._client.session_update(notification)
            if session.id != theirs:
                update = _with_prefixed_id(update, theirs)
                notification = notification.model_copy(update={"update": update})
        driver = driver_of(session)
        if driver.guard.stage is Stage.REPLAYING and not driver.guard.state.apply_setting(update):
            return session.history.append(update)
        if self.harness and self.harness._takes_joined_chunks:
            notification = _joined_with_next(notification, driver)
            update = notification.update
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
            request = request.model_copy(
                update={"tool_call": _with_prefixed_id(request.tool_call, theirs)}
            )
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


def _joined_with_next(sent: s.SessionNotification, driver: SessionDriver) -> s.SessionNotification:
    """Add to a chunk of text those that are already waiting behind it.

    A banner is recognised by being a whole chunk, so it is never joined.
    """
    chunk, banners = sent.update, driver.guard.state.banners
    if type(chunk) is not s.AgentMessageChunk or type(chunk.content) is not s.TextContent:
        return sent
    text, conn = chunk.content.text, driver.caller.remote.conn
    if text in banners or not (more := take_text_that_follows(conn, banners)):
        return sent
    content = chunk.content.model_copy(update={"text": text + more})
    return sent.model_copy(update={"update": chunk.model_copy(update={"content": content})})


def _with_prefixed_id(call: Any, subagent: str) -> Any:
    """Prefix a sub-agent's tool call id, which could otherwise collide with one of its parent's."""
    return call.model_copy(update={"tool_call_id": f"{subagent}/{call.tool_call_id}"})
