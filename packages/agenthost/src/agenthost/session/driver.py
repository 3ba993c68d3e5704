"""Runs one session's turns, one at a time, and tells its guard when each begins and ends."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from agenthost.errors import AgentError, BadRequest, LoginRequired
from agenthost.guard.guard import Guard
from agenthost.guard.stages import CANCEL_SECONDS, Stage, Step
from agenthost.session.callbacks import Callbacks
from agenthost.session.caller import Caller
from agenthost.session.stream import Updates, as_body, overtaking
from agenthost.session.turn_ends import TurnEnds
from agenthost.state.modes_and_options import Change
from agenthost.state.turn import Turn
from libacp import AcpError, Pending
from libacp import schema as s

# How long a caller that is cancelled, or leaves a stream early, waits for the turn to end.
LEAVE_SECONDS = 0.5

Prompt = str | Sequence["str | s.ContentBlock"]


class Transcript(Protocol):
    """Saves the turns of a named session. See `named.py`."""

    def before_prompt(self) -> None: ...
    def save_turn(self, prompt: Prompt) -> None: ...
    def settle(self) -> None: ...


@dataclass(eq=False, slots=True)
class _Running:
    """A prompt that the agent has not answered."""

    prompt: Prompt
    answer: Pending[s.PromptResponse]
    turn: Turn
    updates: Updates | None = None
    error: Exception | None = None
    # Created lazily, since most turns have no second waiter.
    ended: anyio.Event | None = None


class SessionDriver:
    """The implementation of a `Session`. `tasks` is a task group that ends with the connection.

    Every turn goes from `_start` to `_finish`, and `_finish` must run exactly once even if the
    caller has gone, since the next prompt waits for it. Normally the caller's own task waits for
    the answer and calls it. When the caller streams, or is cancelled, a background task does.

    Cancelling sends `session/cancel`, and the guard allows nothing from then on. The agent has
    `CANCEL_SECONDS` to answer the prompt. After that, the turn ends without its answer.
    """

    def __init__(
        self, guard: Guard, callbacks: Callbacks, caller: Caller, tasks: TaskGroup
    ) -> None:
        self.guard = guard
        self.callbacks = callbacks
        self.caller = caller
        self.transcript: Transcript | None = None
        self._tasks = tasks
        self._running: _Running | None = None
        self._ends = TurnEnds(caller.agent, guard.state)

    @property
    def updates(self) -> Updates | None:
        """The stream that is waiting for this session's updates, if there is one."""
        return self._running.updates if self._running else None

    @property
    def unanswered(self) -> Prompt | None:
        """The prompt of the running turn, or None between turns."""
        return self._running.prompt if self._running else None

    async def prompt(self, prompt: Prompt, *, collect: bool) -> Turn:
        """Run a turn to its end.

        `context` is set only when this is called from the body of a stream on the same agent.
        Answers skip the queue of updates there, which would end this turn before its text had
        arrived. So the prompt is sent and awaited in the context outside the stream.
        """
        with overtaking(self.caller.remote.conn) as context:
            running = await self._start(prompt, context, collect=collect)
            if context is None:
                await self._await_answer(running)
            else:
                self._finish_in_background(running, context)
                try:
                    await self._end_of(running)
                finally:
                    await self._cancel_and_wait(running)
        if running.error:
            raise running.error
        return running.turn

    @asynccontextmanager
    async def stream(self, prompt: Prompt, *, collect: bool) -> AsyncIterator[Updates]:
        with overtaking(self.caller.remote.conn) as context:
            running = await self._start(prompt, context, collect=collect)
            running.updates = Updates(running.turn)
            self._finish_in_background(running, context)
            try:
                with as_body(self.caller.remote.conn, running.updates):
                    yield running.updates
            finally:
                running.updates._end()
                running.updates = None
                await self._cancel_and_wait(running)

    async def cancel(self) -> None:
        running = self._running
        if running is None or running.answer.done or not self.guard.step(Step.CANCEL):
            return
        self._tasks.start_soon(self._abandon_after_grace, running)
        # The agent must receive the cancel before the answers to its open questions. It does,
        # because the cancel is queued below before any other task can run.
        self.callbacks.withdraw_questions()
        with suppress(AcpError), anyio.move_on_after(0):
            await self.caller.remote.cancel(s.CancelNotification(session_id=self.guard.state.id))

    async def change_as_user(self, change: Change) -> None:
        """Change a setting for the user, unless it is a switch of mode that the policy denies."""
        mode = self.guard.state.settings.mode_set_by(change)
        ruling = self.guard.judge_mode(mode)
        if ruling and ruling.permission.outcome == "denied":
            raise BadRequest(f"cannot switch to the mode {mode!r}: {ruling.permission.reason}")
        await self.change(change)
        self.guard.mode_switched(mode, ruling)

    async def change(self, change: Change) -> None:
        """Change a setting without consulting the policy."""
        settings = self.guard.state.settings
        method, params = settings.request_for(change)
        try:
            result = await self.caller.call(method, self.caller.remote.conn.request(method, params))
        except AgentError as error:
            if not isinstance(error, LoginRequired) and (wrong := settings.unlisted_model(change)):
                raise wrong from error
            raise
        settings.take_change(change, result)

    async def close(self) -> None:
        if self.guard.stage is Stage.CLOSED:
            return
        if running := self._running:
            await self._cancel_and_wait(running)
        await self.release()
        remote = self.caller.remote
        if remote.handshake and remote.handshake.agent_capabilities.session_capabilities.close:
            request = s.CloseSessionRequest(session_id=self.guard.state.id)
            await self.caller.call("session/close", remote.close_session(request))

    async def release(self) -> None:
        """Close the session on our side and end its terminals, without telling the agent."""
        self.guard.step(Step.CLOSE)
        await self.callbacks.terminals.release_all()

    async def _start(self, prompt: Prompt, context: Context | None, *, collect: bool) -> _Running:
        """Wait for any running turn to end, and then send the prompt."""
        blocks = [prompt] if isinstance(prompt, str) else prompt
        request = s.PromptRequest(
            session_id=self.guard.state.id,
            prompt=[s.TextContent(text=b) if isinstance(b, str) else b for b in blocks],
        )
        await anyio.lowlevel.checkpoint_if_cancelled()
        # Agents differ on a second prompt during a turn: some fail, some cancel, some queue.
        while self._running is not None:
            await self._end_of(self._running)
        if self.guard.stage is Stage.CLOSED or self._tasks.cancel_scope.cancel_called:
            raise BadRequest("the session is closed")
        if self.transcript:
            self.transcript.before_prompt()
        self._ends.begin(request)
        try:
            begin = self.caller.remote.begin_prompt
            answer = begin(request) if context is None else context.run(begin, request)
        except AcpError as error:
            raise self.caller.translate(error, "session/prompt") from None
        self.guard.begin_turn(collect=collect or self.transcript is not None)
        self._running = _Running(prompt, answer, self.guard.state.turn)
        return self._running

    async def _await_answer(self, running: _Running) -> None:
        """Wait in the caller's own task, since a task for each turn would double a turn's cost."""
        try:
            await running.answer.wait()
        except BaseException:
            self._finish_in_background(running, None)
            await self._cancel_and_wait(running)
            raise
        self._finish(running)

    def _finish_in_background(self, running: _Running, context: Context | None) -> None:
        """End the turn when the agent answers, whether or not a caller is still waiting."""

        async def wait() -> None:
            try:
                await running.answer.wait()
            finally:
                running.answer.abandon()
                self._finish(running)

        if running.answer.done:
            self._finish(running)
        else:
            (context or copy_context()).run(self._tasks.start_soon, wait)

    async def _cancel_and_wait(self, running: _Running) -> None:
        """Cancel the turn if it still runs, and wait briefly for it, even in a cancelled task."""
        if self._running is running:
            with anyio.move_on_after(LEAVE_SECONDS, shield=True):
                await self.cancel()
                await self._end_of(running)

    async def _abandon_after_grace(self, running: _Running) -> None:
        with anyio.move_on_after(CANCEL_SECONDS):
            await self._end_of(running)
        running.answer.abandon()

    async def _end_of(self, running: _Running) -> None:
        if self._running is running:
            running.ended = running.ended or anyio.Event()
            await running.ended.wait()

    def _finish(self, running: _Running) -> None:
        """Record the answer or the error, and wake everything that waits for the turn to end."""
        stop_reason = None
        try:
            response = running.answer.result()
            stop_reason = response.stop_reason
            self._ends.end(running.turn, response)
        except AcpError as error:
            # An agent may answer our cancel with an error, which is no failure.
            if not self.guard.grants_nothing:
                running.error = self.caller.translate(error, "session/prompt")
        self.guard.end_turn(stop_reason)
        self.callbacks.withdraw_questions()
        self._running = None
        if running.updates:
            running.updates._end(running.error)
        if running.ended:
            running.ended.set()
        if self.transcript:
            self.transcript.save_turn(running.prompt)
