"""Driving one session: prompts, one at a time, and their cancellation."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

from agenthost.errors import BadRequest
from agenthost.harness.workspace import Workspace
from agenthost.session.link import Link
from agenthost.session.questions import Questions
from agenthost.session.settings import Change
from agenthost.session.state import SessionState
from agenthost.session.stream import Updates, as_body, overtaking
from agenthost.session.turn import ToolCall, Turn
from libacp import AcpError, Pending
from libacp import schema as s

# How long a cancelled turn may go on, and how much of that a caller who is leaving waits for.
CANCEL_SECONDS = 5.0
LEAVE_SECONDS = 0.5

Prompt = str | Sequence[str | s.ContentBlock]


@dataclass(eq=False, slots=True)
class _Running:
    """A prompt that the agent has not answered."""

    prompt: Prompt
    answer: Pending[s.PromptResponse]
    turn: Turn
    updates: Updates | None = None
    cancelled: bool = False
    error: Exception | None = None
    # Made by the first who waits: most turns have no one but their caller.
    ended: anyio.Event | None = None


class Session:
    """A conversation. Get one from a `Connection`."""

    def __init__(self, link: Link, state: SessionState) -> None:
        self._link = link
        self._state = state
        self._running: _Running | None = None
        self._questions = Questions()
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
            running = await self._start(prompt, context, collect=collect)
            if context is None:
                await self._await_answer(running)
            else:
                self._hear_out(running, context)
                try:
                    await self._end_of(running)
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
            running = await self._start(prompt, context, collect=collect)
            running.updates = Updates(running.turn)
            self._hear_out(running, context)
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
        if running is None or running.cancelled or running.answer.done:
            return
        running.cancelled = True
        self._link.tasks.start_soon(self._give_up, running)
        # These are answered after the cancel below, which is sent before anything else runs.
        self._questions.withdraw()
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

    async def _start(self, prompt: Prompt, context: Context | None, *, collect: bool) -> _Running:
        blocks = [prompt] if isinstance(prompt, str) else prompt
        request = s.PromptRequest(
            session_id=self.id,
            prompt=[s.TextContent(text=b) if isinstance(b, str) else b for b in blocks],
        )
        await anyio.lowlevel.checkpoint_if_cancelled()
        # Agents differ on a second prompt during a turn: some fail, some cancel, some queue.
        while self._running is not None:
            await self._end_of(self._running)
        if self._closed or self._link.tasks.cancel_scope.cancel_called:
            raise BadRequest("the session is closed")
        if self._on_turn_start:
            self._on_turn_start()
        try:
            begin = self._link.remote.begin_prompt
            answer = begin(request) if context is None else context.run(begin, request)
        except AcpError as error:
            raise self._link.translate(error, "session/prompt") from error
        turn = self._state.begin_turn(collect=collect or self._on_turn_end is not None)
        self._running = _Running(prompt, answer, turn)
        return self._running

    async def _await_answer(self, running: _Running) -> None:
        """A task for each turn would double its cost, so only a caller who leaves starts one."""
        try:
            await running.answer.wait()
        except BaseException:
            self._hear_out(running, None)
            await self._leave(running)
            raise
        self._finish(running)

    def _hear_out(self, running: _Running, context: Context | None) -> None:
        """End the turn at the agent's answer, though no caller waits for that."""

        async def wait() -> None:
            try:
                await running.answer.wait()
            finally:
                running.answer.abandon()
                self._finish(running)

        if running.answer.done:
            self._finish(running)
        else:
            (context or copy_context()).run(self._link.tasks.start_soon, wait)

    async def _give_up(self, running: _Running) -> None:
        with anyio.move_on_after(CANCEL_SECONDS):
            await self._end_of(running)
        running.answer.abandon()

    async def _end_of(self, running: _Running) -> None:
        if self._running is running:
            running.ended = running.ended or anyio.Event()
            await running.ended.wait()

    def _finish(self, running: _Running) -> None:
        turn = running.turn
        try:
            turn.stop_reason = running.answer.result().stop_reason
        except AcpError as error:
            running.error = self._link.translate(error, "session/prompt")
            running.error.__cause__ = error
        if running.cancelled:
            turn.stop_reason, running.error = "cancelled", None
        self._questions.withdraw()
        self._running = None
        if running.updates:
            running.updates._end(running.error)
        if running.ended:
            running.ended.set()
        if self._on_turn_end:
            self._on_turn_end(running.prompt, turn)

    async def _leave(self, running: _Running) -> None:
        if self._running is running:
            with anyio.move_on_after(LEAVE_SECONDS, shield=True):
                await self.cancel()
                await self._end_of(running)

    @property
    def _cancelled(self) -> bool:
        return self._running is not None and self._running.cancelled
