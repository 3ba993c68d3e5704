"""One JSON-RPC peer, the same in both roles: what it sends, and how it ends."""

from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from typing import Any, Self, TypeVar, overload

import anyio
from anyio.abc import ByteStream, TaskGroup
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

from libacp.errors import (
    AcpError,
    ConnectionClosed,
    LimitExceeded,
)
from libacp.tasks import background_tasks
from libacp.wire import framing, serving
from libacp.wire.calls import Calls
from libacp.wire.dispatcher import Dispatcher
from libacp.wire.frame_log import Tap, with_logging
from libacp.wire.inbox import Inbox
from libacp.wire.limits import Limits, size
from libacp.wire.method import Notification, Request
from libacp.wire.outbox import Outbox
from libacp.wire.pending import Pending, outcome_of
from libacp.wire.routes import Routes, checked
from libacp.wire.serving import CANCEL_REQUEST, Running

P = TypeVar("P")
R = TypeVar("R")

_FLUSH_SECONDS = 2.0
_PEER_CLOSE_SECONDS = 5.0
_BROKEN_OUTPUT_SECONDS = 3.0
_SENDS_BETWEEN_CHECKPOINTS = 256
_ALWAYS = -1


class Conn(Routes, anyio.AsyncContextManagerMixin):
    """A JSON-RPC connection over a byte stream. Register handlers, then use `async with`.

    Notifications are handled one at a time, in wire order. A response wakes its caller, and a
    request starts, only after the notifications before it and before those that follow it.

    `tap` sees each line, without its end, as it is sent or read. `peer` names the other side in
    messages. With `answer_noise`, a line that is no message gets JSON-RPC's error for that. When
    the input ends, running requests have `linger` seconds to finish.
    """

    def __init__(
        self,
        stream: ByteStream,
        *,
        limits: Limits | None = None,
        tap: Tap | None = None,
        peer: str = "the peer",
        answer_noise: bool = False,
        linger: float = 0,
    ) -> None:
        super().__init__()
        self._stream = stream
        self._limits = limits or Limits()
        self._tap = with_logging(tap, peer)
        self._peer = peer
        self._answer_noise = answer_noise
        self._linger = linger
        self._inbox = Inbox(stream, self._limits, peer, self._screen)
        self._calls = Calls()
        self._running = Running()
        self._sends = count(1)
        self._reason: AcpError | None = None
        self.on_notification(CANCEL_REQUEST, self._running.cancel_by_id)

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        self._given_up = anyio.Event()
        self._ended = anyio.Event()
        self._dispatching = anyio.CancelScope()
        async with background_tasks() as tasks:
            self._tasks: TaskGroup = tasks
            self._outbox = Outbox(self._stream, tasks, self._output_broke)
            self._dispatcher = Dispatcher(
                routes=self,
                calls=self._calls,
                running=self._running,
                inbox=self._inbox,
                outbox=self._outbox,
                post=self._post,
                tasks=tasks,
                peer=self._peer,
                answer_noise=self._answer_noise,
                most_in_flight=self._limits.requests_in_flight,
            )
            tasks.start_soon(self._run)
            try:
                yield self
                with anyio.move_on_after(_FLUSH_SECONDS):
                    await self._outbox.drain()
            finally:
                self._outbox.close()
                self._end(ConnectionClosed("the connection was closed"))
                self._ended.set()
                with anyio.move_on_after(_FLUSH_SECONDS, shield=True):
                    await self._send_eof()

    @property
    def close_reason(self) -> AcpError | None:
        """Why the connection ended, or `None` while it lasts."""
        return self._reason

    @property
    def requests_in_flight(self) -> int:
        """How many of the peer's requests are waiting for our answer."""
        return len(self._running)

    @overload
    async def request(self, method: Request[P, R], params: P) -> R: ...
    @overload
    async def request(self, method: str, params: Any = None) -> Any: ...
    async def request(self, method: Request[Any, Any] | str, params: Any = None) -> Any:
        """Call the peer, and return its result or raise its `RpcError`.

        Cancelling the caller sends `$/cancel_request`.
        """
        await checkpoint_if_cancelled()
        return await outcome_of(self.begin(method, params))

    async def forward(self, method: str, params: Any = None) -> Any:
        """Call the peer from a request handler of another connection, as a relay does.

        A `$/cancel_request` for that request is passed on, and this peer's answer still awaited.
        """
        await checkpoint_if_cancelled()
        served, pending = serving.current_request(), self.begin(method, params)
        served._pass_on_cancel = lambda cancel: self._post(
            framing.notification_frame(CANCEL_REQUEST, cancel | {"requestId": pending._call.id})
        )
        try:
            return await outcome_of(pending)
        finally:
            served._pass_on_cancel = None

    @overload
    def begin(self, method: Request[P, R], params: P) -> Pending[R]: ...
    @overload
    def begin(self, method: str, params: Any = None) -> Pending[Any]: ...
    def begin(self, method: Request[Any, Any] | str, params: Any = None) -> Pending[Any]:
        """Send a request now, for a caller who may hand the wait to another task."""
        kind = None
        if not isinstance(method, str):
            params, kind = checked(method.params, params), method.result
            method = method.name
        if self._reason is not None:
            raise self._reason
        call = self._calls.open(method, self._holds_up_input())
        try:
            self._post(framing.request_frame(call.id, method, params))
        except BaseException:
            self._calls.close(call)
            raise
        return Pending(self, call, kind)

    @overload
    async def notify(self, method: Notification[P], params: P) -> None: ...
    @overload
    async def notify(self, method: str, params: Any = None) -> None: ...
    async def notify(self, method: Notification[Any] | str, params: Any = None) -> None:
        """Send a notification. It is queued whole before this waits for a slow peer."""
        if not isinstance(method, str):
            params = checked(method.params, params)
            method = method.name
        self._post(framing.notification_frame(method, params))
        if self._outbox.congested or self._outbox.closed:
            await self.flush()
        elif next(self._sends) % _SENDS_BETWEEN_CHECKPOINTS == 0:
            await checkpoint()

    async def send_raw(self, data: bytes) -> None:
        """Write bytes as they are, between frames. For peers that test others."""
        if self._tap is not None:
            self._tap("sent", data.removesuffix(b"\n"))
        self._outbox.post(data)
        await self.flush()

    async def flush(self) -> None:
        """Wait until all that was sent is written."""
        if self._outbox.emptied:
            await self._wait_for_peer(self._outbox.emptied)
        if self._outbox.closed:
            # The input knows the better reason, such as an exit status.
            if not self._given_up.is_set():
                await self._wait_for_peer(self._given_up)
            raise self._reason or ConnectionClosed("the connection was closed")

    @contextmanager
    def out_of_turn(self) -> Iterator[None]:
        """Mark code that a notification handler waits for: its calls' answers skip the queue."""
        token = self._dispatcher.holding.set(_ALWAYS)
        try:
            yield
        finally:
            self._dispatcher.holding.reset(token)

    @property
    def notification_params(self) -> Any:
        """Inside a typed notification handler: its params as plain JSON, just as they were sent."""
        return self._dispatcher.params

    async def wait_input_ended(self) -> None:
        """Wait until nothing more will be received. Requests may still be running."""
        await self._given_up.wait()

    async def wait_closed(self) -> AcpError:
        """Wait until the connection ends and its handlers are done. Returns the reason."""
        await self._ended.wait()
        assert self._reason is not None
        return self._reason

    async def aclose(self) -> None:
        """End our output, then handle what the peer still sends until it ends its own.

        Code that holds up the input, such as a notification handler, does not wait for that.
        """
        if self._reason is None:
            with anyio.move_on_after(_FLUSH_SECONDS):
                await self._outbox.drain()
            self._outbox.close()
            with anyio.move_on_after(_FLUSH_SECONDS):
                await self._send_eof()
            self._tasks.start_soon(
                self._end_when_idle, _PEER_CLOSE_SECONDS, "the connection was closed"
            )
        if not self._holds_up_input():
            await self._ended.wait()

    # Sending

    def _post(self, frame: bytes) -> None:
        if len(frame) > self._limits.message_bytes + 1:
            limit = f"{size(self._limits.message_bytes)}; {self._limits.advice}"
            raise LimitExceeded(f"a message of {len(frame)} bytes is past the limit of {limit}")
        if self._tap is not None and not self._outbox.closed:
            self._tap("sent", frame[:-1])
        self._outbox.post(frame)

    def _holds_up_input(self) -> bool:
        return self._dispatcher.holding.get() in (self._dispatcher.handling, _ALWAYS)

    def _wait_for_peer(self, event: anyio.Event) -> Awaitable[None]:
        """Wait for something that the peer may do only once we have read more from it.

        A notification handler that calls the peer blocks the dispatcher, so nothing would read the
        answer. Such a call reads ahead, takes its own answer, and leaves the rest in order.
        """
        return self._read_ahead_until(event) if self._holds_up_input() else event.wait()

    async def _read_ahead_until(self, event: anyio.Event) -> None:
        async def read_ahead() -> None:
            reason = await self._inbox.read_ahead()
            if not event.is_set():
                raise reason

        async with background_tasks() as tasks:
            tasks.start_soon(read_ahead)
            await event.wait()

    async def _send_eof(self) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError, AcpError):
            await self._stream.send_eof()

    def _output_broke(self) -> None:
        reason = f"{self._peer} stopped reading its input"
        self._tasks.start_soon(self._end_when_idle, _BROKEN_OUTPUT_SECONDS, reason)

    async def _end_when_idle(self, seconds: float, reason: str) -> None:
        """Give up on a peer that should have ended its output, but not on what it has sent."""
        await anyio.sleep(seconds)
        error = ConnectionClosed(reason)

        def release_handler() -> None:
            self._calls.fail_all(error, only_urgent=True)
            self._given_up.set()

        await self._inbox.wait_until_drained(release_handler)
        self._end(error)

    # Receiving

    async def _run(self) -> None:
        with self._dispatching:
            try:
                self._end(await self._dispatcher.run())
            except Exception as error:
                serving.log_failure("the connection", error)
                self._end(ConnectionClosed(f"the connection failed: {error}"))
        await self._running.finish(self._linger, _FLUSH_SECONDS)
        self._ended.set()

    def _end(self, reason: AcpError) -> None:
        if self._reason is None:
            self._reason = reason
            self._calls.fail_all(reason)
            self._dispatching.cancel()
            self._given_up.set()

    def _screen(self, lines: list[bytes]) -> list[bytes]:
        """Show fresh lines to the tap, and take out the answers that cannot wait their turn."""
        if self._tap is not None:
            for line in lines:
                self._tap("received", line)
        return self._calls.take_urgent_answers(lines) if self._calls.urgent else lines
