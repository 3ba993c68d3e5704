"""Driving one session: prompts, one at a time, and their cancellation."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context
from pathlib import Path
from typing import Any

import anyio

from agenthost.errors import BadRequest
from agenthost.harness.workspace import Workspace
from agenthost.session.link import Link
from agenthost.session.settings import Change
from agenthost.session.state import SessionState
from agenthost.session.stream import Updates, as_body, overtaking
from agenthost.session.turn import ToolCall, Turn
from libacp import AcpError
from libacp import schema as s

# How long a cancelled turn may go on, and how much of that a caller who is leaving waits for.
CANCEL_SECONDS = 5.0
LEAVE_SECONDS = 0.5

Prompt = str | Sequence[str | s.ContentBlock]


class _Running:
    """A prompt that the agent has not answered."""

    def __init__(self, prompt: Prompt, turn: Turn, updates: Updates | None) -> None:
        self.prompt = prompt
        self.turn = turn
        self.updates = updates
        self.patience = anyio.CancelScope()
        self.sent = False
        self.cancelled = False
        self.error: Exception | None = None
        self.ended = anyio.Event()


class Session:
    """A conversation. Get one from a `Connection`."""

    def __init__(self, link: Link, state: SessionState) -> None:
        self._link = link
        self._state = state
        self._running: _Running | None = None
        self._questions: set[anyio.CancelScope] = set()
        self._on_turn_start: Callable[[], None] | None = None
        self._on_turn_end: Callable[[Prompt, Turn], None] | None = None
        self._workspace: Workspace | None = None
        self._closed = False
        self._replaying = False
        self.history: list[s.SessionUpdate] = []
        """What the agent replayed of earlier turns, when the session was continued."""

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def cwd(self) -> Path:
        return self._state.folders.cwd

    @property
    def turn(self) -> Turn:
        """The running turn, or the last. After a failure it holds what had arrived."""
        return self._state.turn

    @property
    def commands(self) -> list[s.AvailableCommand]:
        """The agent's slash commands."""
        return self._state.commands

    @property
    def mode(self) -> str | None:
        return self._state.settings.mode

    @property
    def modes(self) -> list[str]:
        return self._state.settings.modes

    @property
    def options(self) -> list[s.SessionConfigOption]:
        return self._state.settings.options

    @property
    def update_as_sent(self) -> dict[str, Any]:
        """Inside `Harness.on_update`: that update's JSON, with nothing mended or left out."""
        update: dict[str, Any] = self._link.remote.conn.notification_params["update"]
        return update

    def tool_call(self, call_id: str) -> ToolCall:
        """The merged state of one of this turn's tool calls."""
        return self._state.tool_call(call_id)

    async def prompt(self, prompt: Prompt, *, collect: bool = True) -> Turn:
        """Run a turn, after any that is running. Cancelling the caller cancels the turn.

        Without `collect` the text is not kept, for a harness that takes it as it comes.
        """
        with overtaking(self._link.remote.conn) as context:
            running = await self._start(prompt, context, collect=collect, stream=False)
            try:
                await running.ended.wait()
            finally:
                await self._leave(running)
        if running.error:
            raise running.error
        return running.turn

    @asynccontextmanager
    async def stream(self, prompt: Prompt, *, collect: bool = False) -> AsyncIterator[Updates]:
        """Run a turn, and iterate over its updates. Leaving early cancels it.

        The result is `.turn`, which keeps the text only with `collect`.
        """
        with overtaking(self._link.remote.conn) as context:
            running = await self._start(prompt, context, collect=collect, stream=True)
            assert running.updates is not None
            try:
                with as_body(self._link.remote.conn, running.updates):
                    yield running.updates
            finally:
                running.updates._end()
                running.updates = None
                await self._leave(running)

    async def cancel(self) -> None:
        """Cancel the running turn. It ends as `cancelled`, even if the agent ignores this."""
        running = self._running
        if running is None or running.cancelled:
            return
        running.cancelled = True
        running.patience.deadline = anyio.current_time() + CANCEL_SECONDS
        # These are answered after the cancel below, which is sent before anything else runs.
        for question in self._questions:
            question.cancel()
        if running.sent:
            with suppress(AcpError), anyio.move_on_after(0):
                await self._link.remote.cancel(s.CancelNotification(session_id=self.id))

    async def set_mode(self, mode: str) -> None:
        """Switch to one of `modes`."""
        await self._change(self._state.settings.mode_change(mode))

    async def set_option(self, option: str, value: str | bool) -> None:
        """Set one of `options`, named by its id or by its category, such as `model`."""
        await self._change(self._state.settings.option_change(option, value))

    async def close(self) -> None:
        """End the session's turn and terminals, and let the agent free it, if it can."""
        if self._closed:
            return
        if running := self._running:
            await self._leave(running)
        await self._release()
        remote = self._link.remote
        if remote.handshake and remote.handshake.agent_capabilities.session_capabilities.close:
            request = s.CloseSessionRequest(session_id=self.id)
            await self._link.call("session/close", remote.close_session(request))

    async def _release(self) -> None:
        self._closed = True
        if self._workspace:
            await self._workspace.terminals.release_all()

    async def _change(self, change: Change) -> None:
        link, settings = self._link, self._state.settings
        if isinstance(change, s.SetSessionModeRequest):
            await link.call("session/set_mode", link.remote.set_mode(change))
            settings.mode = change.mode_id
        else:
            request = link.remote.set_config_option(change)
            response = await link.call("session/set_config_option", request)
            settings.take(None, response.config_options)

    async def _start(
        self, prompt: Prompt, context: Context | None, *, collect: bool, stream: bool
    ) -> _Running:
        blocks = [prompt] if isinstance(prompt, str) else prompt
        request = s.PromptRequest(
            session_id=self.id,
            prompt=[s.TextContent(text=b) if isinstance(b, str) else b for b in blocks],
        )
        await anyio.lowlevel.checkpoint_if_cancelled()
        # Agents differ on a second prompt during a turn: some fail, some cancel, some queue.
        while self._running is not None:
            await self._running.ended.wait()
        if self._closed or self._link.tasks.cancel_scope.cancel_called:
            raise BadRequest("the session is closed")
        if self._on_turn_start:
            self._on_turn_start()
        turn = self._state.begin_turn(collect=collect or self._on_turn_end is not None)
        running = self._running = _Running(prompt, turn, Updates(turn) if stream else None)
        # In a task of its own, so that the agent's answer is awaited after the caller has left.
        if context is None:
            self._link.tasks.start_soon(self._run, running, request)
        else:
            context.run(self._link.tasks.start_soon, self._run, running, request)
        return running

    async def _run(self, running: _Running, request: s.PromptRequest) -> None:
        try:
            with running.patience:
                if not running.cancelled:
                    running.sent = True
                    answer = self._link.remote.prompt(request)
                    response = await self._link.call("session/prompt", answer)
                    running.turn.stop_reason = response.stop_reason
        except Exception as error:
            running.error = error
        finally:
            self._finish(running)

    def _finish(self, running: _Running) -> None:
        turn = running.turn
        if running.cancelled or (turn.stop_reason is None and running.error is None):
            turn.stop_reason, running.error = "cancelled", None
        for question in self._questions:
            question.cancel()
        self._running = None
        if running.updates:
            running.updates._end(running.error)
        running.ended.set()
        if self._on_turn_end:
            self._on_turn_end(running.prompt, turn)

    async def _leave(self, running: _Running) -> None:
        if not running.ended.is_set():
            with anyio.move_on_after(LEAVE_SECONDS, shield=True):
                await self.cancel()
                await running.ended.wait()

    @contextmanager
    def _question(self) -> Iterator[None]:
        """Around a wait for a person: the turn's cancellation, or its end, cuts that short."""
        with anyio.CancelScope() as scope:
            self._questions.add(scope)
            try:
                yield
            finally:
                self._questions.remove(scope)

    @property
    def _cancelled(self) -> bool:
        return self._running is not None and self._running.cancelled
