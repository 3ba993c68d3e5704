"""The course of a chat: start the agent, then one message at a time until either side leaves."""

import math
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

import anyio

from agenthost import (
    AgentError,
    AgentFailed,
    BadRequest,
    Connection,
    Harness,
    LoginRequired,
    Session,
)
from contenoxcli.chat import slash
from contenoxcli.driving.opening import open_session
from contenoxcli.driving.options import SessionOptions
from contenoxcli.failure import Failure
from contenoxcli.render import progress
from contenoxcli.running import as_failure
from libacp import background_tasks
from libacp import schema as s


class Front(Protocol):
    """Where the messages come from, and where all else is shown."""

    harness: Harness

    def wait_for(self, awaited: str) -> None: ...
    def opened(self, conn: Connection, session: Session) -> None: ...
    async def next_message(self) -> str | None: ...
    def turn_ended(self) -> None: ...
    def tell(self, text: str) -> None: ...
    def turn_failed(self, failure: Failure) -> None: ...


class Conversation:
    def __init__(
        self, options: SessionOptions, files: Sequence[Path], timeout: float | None
    ) -> None:
        if timeout is not None and not 0 < timeout < math.inf:
            raise Failure("usage", "--timeout takes a number of seconds above 0")
        self.options = options
        self._files = files
        self._timeout = timeout or math.inf
        self._attachments: list[s.ContentBlock] = []
        self._answered = False
        self._leaving = False
        self._stage: anyio.CancelScope | None = None
        self._patience: anyio.CancelScope | None = None

    def interrupt(self) -> bool:
        """Cancel the turn or command that is under way. Tells whether there was one."""
        if self._patience:
            self._patience.cancel()
        return self._patience is not None

    def leave(self) -> None:
        """End the chat now. The agent is still heard out."""
        self._leaving = True
        if self._stage:
            self._stage.cancel()

    async def run(self, front: Front) -> None:
        name = self.options.name
        with anyio.move_on_after(self._timeout) as starting:
            self._stage = starting
            async with open_session(self.options, front.harness, front.wait_for) as (conn, session):
                starting.deadline = math.inf
                self._attachments = [conn.attach(path) for path in self._files]
                front.opened(conn, session)
                with anyio.CancelScope() as self._stage:
                    while (message := await _unless_gone(conn, front.next_message)) is not None:
                        await self._handle(front, session, message)
                front.wait_for(f"{name} to exit")
        if starting.cancelled_caught and not self._leaving:
            raise self._timed_out(f"{name} to start")

    async def _handle(self, front: Front, session: Session, message: str) -> None:
        command = slash.our_command(session, message)
        if command and command[0] == "exit":
            self.leave()
            return
        front.wait_for(f"{self.options.name} to answer")
        patience = self._patience = anyio.move_on_after(self._timeout)
        failure = None
        try:
            if command:
                with patience:
                    front.tell(await slash.carry_out(session, *command))
            else:
                failure = await self._turn(front, session, message, patience)
        except (AgentError, BadRequest) as error:
            # Without a login there is no conversation to keep.
            if isinstance(error, LoginRequired) and not self._answered:
                raise
            failure = as_failure(error)
        finally:
            self._patience = None
        if patience.cancelled_caught and anyio.current_time() >= patience.deadline:
            failure = self._timed_out(f"{self.options.name} to answer")
        elif patience.cancelled_caught:
            front.tell("Cancelled.")
        if failure:
            front.turn_failed(failure)

    async def _turn(
        self, front: Front, session: Session, message: str, patience: anyio.CancelScope
    ) -> Failure | None:
        async def cancel_when_told() -> None:
            with patience:
                await anyio.sleep_forever()
            front.wait_for(f"{self.options.name} to stop")
            await session.cancel()

        try:
            async with background_tasks() as tasks:
                tasks.start_soon(cancel_when_told)
                turn = await session.prompt([message, *self._attachments], collect=False)
        finally:
            front.turn_ended()
        self._attachments, self._answered = [], True
        if turn.changed_files_unasked:
            return Failure("unasked", progress.changed_files_message(turn.unasked[-1]))
        if turn.stop_reason == "end_turn" or patience.cancelled_caught:
            return None
        return Failure("stopped", f"{self.options.name} stopped early ({turn.stop_reason})")

    def _timed_out(self, awaited: str) -> Failure:
        problem = f"timed out after {self._timeout:g} s, waiting for {awaited}"
        return Failure("timeout", f"{problem}; allow more with --timeout")


async def _unless_gone(conn: Connection, read: Callable[[], Awaitable[str | None]]) -> str | None:
    """Wait for a message, but raise at once if the agent dies meanwhile."""
    failure: AgentFailed | None = None

    async def watch(waiting: anyio.CancelScope) -> None:
        nonlocal failure
        failure = await conn.wait_failed()
        waiting.cancel()

    async with background_tasks() as tasks:
        with anyio.CancelScope() as waiting:
            tasks.start_soon(watch, waiting)
            return await read()
    assert failure is not None
    raise failure
