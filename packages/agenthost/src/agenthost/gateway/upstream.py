"""The relay's side towards the agent: its start, its calls and the cause of its end."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ByteStream, TaskGroup

from agenthost.errors import AGENT_FAILED, AgentFailed, HostError
from agenthost.launch import Launcher
from libacp import AcpError, Conn, Limits, RpcError
from libacp import schema as s

MAX_UNREAD_NOTIFICATIONS = 100


class Upstream:
    def __init__(
        self, launcher: Launcher, limits: Limits, connect: Callable[[ByteStream], Conn]
    ) -> None:
        self._launcher = launcher
        self._limits = limits
        self._connect = connect
        self._conn: Conn | None = None
        self._again = False
        self._closing = False
        self._unread = 0
        # Shut while the agent starts. Unlike an event, it lets its waiters on in order.
        self._gate = anyio.Semaphore(0)
        self._starting = anyio.CancelScope()
        self.failure: HostError | None = None
        """Why the agent went before it was asked to."""
        self.reported = anyio.Event()
        """Set once a call has been answered with that."""
        self.gone = anyio.Event()

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self._keep)

    async def wait_started(self, seconds: float) -> None:
        """Let the messages that wait for the agent's start go first."""
        with anyio.move_on_after(seconds):
            await self._pass_gate()

    async def restart(self) -> None:
        await self._gate.acquire()
        self._again = True
        if self._conn is None or self._conn.close_reason:
            self._gate.release()
        else:
            await self._conn.aclose()

    async def close(self) -> None:
        """End the agent's input, relay what it still sends, and reap it."""
        self._closing = True
        if self._conn is not None:
            await self._conn.aclose()
        else:
            self._starting.cancel()
        await self.gone.wait()

    async def forward(self, method: str, params: Any) -> Any:
        """Make the call that the client's request stands for."""
        if not self._gate.value:
            await self._pass_gate()
        if (conn := self._conn) is None:
            raise self._report(self.failure or HostError("the agent was not started"))
        try:
            return await conn.forward(method, params)
        except RpcError:
            raise
        except AcpError as error:
            if conn.close_reason is None:
                raise
            failure = self._launcher.failure(error, method)
            if not self._closing and not self.reported.is_set():
                self.failure = failure
            raise self._report(failure) from error

    async def notify(self, method: str, params: Any) -> None:
        if not self._gate.value:
            await self._pass_gate()
        if self._conn is not None:
            # While we wait for an agent that has stopped reading, we cannot see the client leave.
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

    async def _keep(self) -> None:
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
        async with self._launcher.open(self._limits) as stream, self._connect(stream) as conn:
            self._conn = conn
            self._gate.release()
            reason = await conn.wait_closed()
            if not (self._closing or self._again):
                self.failure = self.failure or self._launcher.failure(reason, "the connection")

    def _report(self, failure: HostError) -> RpcError:
        self.reported.set()
        cause: dict[str, Any] = {}
        if isinstance(failure, AgentFailed):
            cause = {
                "exitCode": failure.exit_code,
                "signal": failure.signal,
                "stderr": failure.stderr,
            }
        return RpcError(s.ErrorCode.INTERNAL_ERROR, str(failure), {AGENT_FAILED: cause})
