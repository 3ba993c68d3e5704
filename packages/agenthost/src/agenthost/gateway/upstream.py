"""The relay's connection to the agent: starts it, forwards calls, and records why it ended."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import ByteStream, TaskGroup

from agenthost.errors import HostError
from agenthost.launch.launch import Launch
from agenthost.launch.running import RunningAgent, as_relayed, start_agent
from libacp import AcpError, Conn, RpcError

if TYPE_CHECKING:
    from agenthost.sandbox.sandbox import Sandbox

MAX_UNREAD_NOTIFICATIONS = 100


class Upstream:
    """The agent behind a relay. Messages wait while it starts, or restarts for another profile."""

    def __init__(self, launch: Launch, connect: Callable[[ByteStream], Conn]) -> None:
        self.launch = launch
        self._running: RunningAgent | None = None
        self._connect = connect
        self._conn: Conn | None = None
        self._again = False
        self._closing = False
        self._unread = 0
        # Messages wait here while the agent starts or restarts. A semaphore wakes its waiters in
        # order, which an event does not guarantee.
        self._gate = anyio.Semaphore(0)
        self._starting = anyio.CancelScope()
        self.failure: HostError | None = None
        """Why the agent ended, if we did not end it."""
        self.reported = anyio.Event()
        """Set once the client has been told of a failure, in the answer to a request."""
        self.gone = anyio.Event()

    @property
    def sandbox(self) -> "Sandbox | None":
        return self._running.sandbox if self._running else None

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self._run)

    async def wait_started(self, seconds: float) -> None:
        """Let the messages that wait for the agent's start go first."""
        with anyio.move_on_after(seconds):
            await self._pass_gate()

    async def confirm_profile(self, agent_name: str | None, version: str, meta: object) -> bool:
        """Confirm the profile by the name that the agent gave. Returns whether it was restarted.

        The profile was guessed from the command. If the right one starts the agent differently, the
        agent has to be started again.
        """
        try:
            guessed, self.launch = self.launch, self.launch.confirmed(agent_name, version, meta)
        except HostError as refusal:
            raise await self._end_with(refusal) from None
        if self.launch.starts_like(guessed):
            return False
        await self._gate.acquire()
        self._again = True
        if self._conn is None or self._conn.close_reason:
            self._gate.release()
        else:
            await self._conn.aclose()
        return True

    async def reject(self, error: AcpError, phase: str) -> RpcError:
        """End an agent that broke the protocol fatally, and return the error for the client."""
        assert self._running is not None
        return await self._end_with(self._running.failure(error, phase))

    async def _end_with(self, failure: HostError) -> RpcError:
        assert self._conn is not None
        self.failure = failure
        await self._conn.aclose()
        return self._report(failure)

    async def close(self) -> None:
        """End the agent's input, relay what it still sends, and reap it."""
        self._closing = True
        if self._conn is not None:
            await self._conn.aclose()
        else:
            self._starting.cancel()
        await self.gone.wait()

    async def forward(self, method: str, params: Any) -> Any:
        """Forward a request. If the agent has ended, raises an `RpcError` that gives the cause."""
        if not self._gate.value:
            await self._pass_gate()
        if (conn := self._conn) is None:
            raise self._report(self.failure or HostError("the agent was not started"))
        try:
            return await conn.forward(method, params)
        except RpcError as error:
            # The client may be another person, who must not learn the agent's secrets.
            raise self.launch.secrets.mask_error(error) from None
        except AcpError as error:
            if conn.close_reason is None:
                raise
            assert self._running is not None
            failure = self._running.failure(error, method)
            if not self._closing and not self.reported.is_set():
                self.failure = failure
            raise self._report(failure) from error

    async def notify(self, method: str, params: Any) -> None:
        if not self._gate.value:
            await self._pass_gate()
        if self._conn is not None:
            # While we wait for an agent that has stopped reading, we read nothing from the client,
            # and would not notice it leave. So queue some notifications without waiting.
            patience = 0 if self._unread < MAX_UNREAD_NOTIFICATIONS else math.inf
            with anyio.move_on_after(patience) as waiting, suppress(AcpError):
                await self._conn.notify(method, params)
            self._unread = self._unread + 1 if waiting.cancelled_caught else 0

    async def cancel_turn(self, session_id: str) -> None:
        # The message is queued at once. An agent that has stopped reading is not waited for.
        with anyio.move_on_after(0):
            await self.notify("session/cancel", {"sessionId": session_id})

    async def _pass_gate(self) -> None:
        async with self._gate:
            pass

    async def _run(self) -> None:
        try:
            with self._starting:
                await self._run_once()
                if self._again and not self._closing:
                    self._again = False
                    await self._run_once()
        except HostError as error:
            self.failure = error
        finally:
            self._gate.release()
            self.gone.set()

    async def _run_once(self) -> None:
        self._conn = None
        async with start_agent(self.launch) as running, self._connect(running.stream) as conn:
            self._running, self._conn = running, conn
            self._gate.release()
            reason = await conn.wait_closed()
            if not (self._closing or self._again):
                self.failure = self.failure or running.failure(reason, "the connection")

    def _report(self, failure: HostError) -> RpcError:
        self.reported.set()
        return as_relayed(failure)
