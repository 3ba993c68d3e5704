"""One JSON-RPC peer, the same in both roles.

One task reads and handles all messages, inline: a queue or a checkpoint for each would cost more
than decoding it. That is also what keeps them in order and slows a sender that floods.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any, Literal, Self, TypeVar, overload

import anyio
from anyio.abc import ByteStream, TaskGroup
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

from libacp.errors import (
    AcpError,
    ConnectionClosed,
    InvalidMessage,
    LimitExceeded,
    ProtocolViolation,
)
from libacp.tasks import background_tasks
from libacp.wire import framing, serving
from libacp.wire.calls import Call, Calls
from libacp.wire.codec import decode
from libacp.wire.inbox import Inbox
from libacp.wire.limits import Limits, size
from libacp.wire.method import Notification, Request
from libacp.wire.noise import Noise
from libacp.wire.outbox import Outbox
from libacp.wire.routes import Routes, UnreadableParams, checked
from libacp.wire.serving import IncomingRequest, Running

P = TypeVar("P")
R = TypeVar("R")

Direction = Literal["sent", "received"]
Tap = Callable[[Direction, bytes], None]

CANCEL_REQUEST = "$/cancel_request"

_FLUSH_SECONDS = 2.0
_PEER_CLOSE_SECONDS = 5.0
_BROKEN_OUTPUT_SECONDS = 3.0
_SENDS_BETWEEN_CHECKPOINTS = 64
_ALWAYS = -1
# What posting an error raises if the id that it must repeat is too long or too deep.
_UNANSWERABLE = (LimitExceeded, InvalidMessage)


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
        self._tap = tap
        self._peer = peer
        self._noise = Noise(peer, answer_noise, self._refuse)
        self._linger = linger
        self._inbox = Inbox(stream, self._limits, peer, self._screen)
        self._calls = Calls()
        self._running = Running()
        self._sends = count(1)
        self._reason: AcpError | None = None
        # Which notification is being handled, and which one the current task holds up.
        self._handling = 0
        self._holding: ContextVar[int | None] = ContextVar("libacp.holding", default=None)
        # A task that was woken or started, and must run before the next message is handled.
        self._next_to_run: object = None
        self._has_run: anyio.Event | None = None
        self.on_notification(CANCEL_REQUEST, self._running.cancel_by_id)

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        self._given_up = anyio.Event()
        self._ended = anyio.Event()
        self._dispatching = anyio.CancelScope()
        async with background_tasks() as tasks:
            self._tasks: TaskGroup = tasks
            self._outbox = Outbox(self._stream, tasks, self._output_broke)
            tasks.start_soon(self._run)
            try:
                yield self
                with anyio.move_on_after(_FLUSH_SECONDS):
                    await self._outbox.flush()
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

    @overload
    async def request(self, method: Request[P, R], params: P) -> R: ...
    @overload
    async def request(self, method: str, params: Any = None) -> Any: ...
    async def request(self, method: Request[Any, Any] | str, params: Any = None) -> Any:
        """Call the peer, and return its result or raise its `RpcError`.

        Cancelling the caller sends `$/cancel_request`.
        """
        if isinstance(method, str):
            return await self._call(method, params)
        result = await self._call(method.name, checked(method.params, params))
        try:
            return decode(method.result, {} if result is None else result)
        except InvalidMessage as error:
            problem = f"{self._peer} answered {method.name} with an invalid result ({error})"
            raise ProtocolViolation(problem) from error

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
        token = self._holding.set(_ALWAYS)
        try:
            yield
        finally:
            self._holding.reset(token)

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
                await self._outbox.flush()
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
            limit = size(self._limits.message_bytes)
            raise LimitExceeded(f"a message of {len(frame)} bytes is past the limit of {limit}")
        if self._tap is not None and not self._outbox.closed:
            self._tap("sent", frame[:-1])
        self._outbox.post(frame)

    async def _call(self, method: str, params: Any) -> Any:
        await checkpoint_if_cancelled()
        if self._reason is not None:
            raise self._reason
        call = self._calls.open(method, self._holds_up_input())
        try:
            self._post(framing.request_frame(call.id, method, params))
            try:
                await self._wait_for_peer(call.done)
            except BaseException:
                if not call.done.is_set():
                    self._post(framing.notification_frame(CANCEL_REQUEST, {"requestId": call.id}))
                raise
        finally:
            self._calls.close(call)
            self._ran(call)
        return call.result()

    def _holds_up_input(self) -> bool:
        return self._holding.get() in (self._handling, _ALWAYS)

    async def _wait_for_peer(self, event: anyio.Event) -> None:
        """Wait for something that the peer may do only once we have read more from it."""
        if not self._holds_up_input():
            await event.wait()
            return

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
                self._end(await self._dispatch_all())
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

    async def _dispatch_all(self) -> AcpError:
        inbox, lines, handlers = self._inbox, self._inbox.lines, self._notifications
        while lines or inbox.end is None:
            if not lines:
                await inbox.read()
                continue
            if self._next_to_run is not None:
                self._has_run = anyio.Event()
                await self._has_run.wait()
            line = lines.popleft()
            try:
                message = framing.parse(line)
            except InvalidMessage as error:
                await self._dispatch_unreadable(line, error)
                continue
            method = message.get("method") if type(message) is dict else None
            # Some peers write `"id": null` on their notifications.
            if type(method) is not str or (
                "id" in message and (message["id"] is not None or method not in handlers)
            ):
                await self._dispatch_other(line, message, method)
                continue
            self._holding.set(self._handling)
            try:
                if (handler := handlers.get(method)) is not None:
                    await handler(message.get("params"))
                else:
                    await self._dispatch_unknown(line, message)
            except Exception as error:
                self._handler_failed(method, error)
            except anyio.get_cancelled_exc_class() as error:
                await serving.absorb_stray_cancellation(f"the handler of {method}", error)
            self._handling += 1
        return inbox.end

    async def _dispatch_unknown(self, line: bytes, notification: dict[str, Any]) -> None:
        if "jsonrpc" in notification:
            await self._other_notification(notification["method"], notification.get("params"))
        else:
            await self._noise.not_rpc(line, notification)

    def _handler_failed(self, method: str, error: Exception) -> None:
        if isinstance(error, UnreadableParams):
            self._noise.invalid_params(method, error)
        else:
            serving.log_failure(f"the handler of {method}", error)

    async def _dispatch_other(self, line: bytes, message: Any, method: Any) -> None:
        is_request = type(method) is str and ("jsonrpc" in message or method in self._requests)
        if is_request and "result" not in message and "error" not in message:
            await self._start_request(message["id"], method, message.get("params"))
        elif Calls.is_response(message):
            if call := self._calls.resolve(message):
                self._next_to_run = call
            elif not self._calls.was_sent(message.get("id")):
                self._noise.stray_answer(line)
        elif is_request:
            await self._start_request(message["id"], method, message.get("params"))
        else:
            await self._noise.not_rpc(line, message)

    async def _dispatch_unreadable(self, line: bytes, error: InvalidMessage) -> None:
        # If the peer died in mid-answer, the call is better told of that.
        cut_short = line is self._inbox.unfinished
        if not cut_short and (call := self._calls.resolve_unreadable(line, error)):
            self._next_to_run = call
        else:
            await self._noise.unreadable(line, error)

    async def _start_request(self, request_id: Any, method: str, params: Any) -> None:
        if len(self._running) >= self._limits.requests_in_flight:
            limit = self._limits.requests_in_flight
            problem = f"Past the limit of {limit} requests in flight"
            await self._refuse(request_id, serving.INTERNAL_ERROR, problem)
            return
        if (handler := self._requests.get(method)) is None:
            handler = partial(self._other_request, method)
        request = self._next_to_run = IncomingRequest(request_id, method)
        self._running[request] = anyio.Event()
        self._tasks.start_soon(self._serve, request, partial(handler, params))

    async def _serve(self, request: IncomingRequest, handle: Callable[[], Any]) -> None:
        self._ran(request)
        try:
            with suppress(*_UNANSWERABLE):
                await serving.answer(request, handle, self._post)
            # The request keeps its place until then, which bounds what a deaf peer can queue.
            if self._outbox.congested:
                await self._outbox.flush()
        finally:
            self._running.pop(request).set()

    def _ran(self, task: Call | IncomingRequest) -> None:
        if self._next_to_run is task:
            self._next_to_run = None
            if self._has_run is not None:
                self._has_run.set()
                self._has_run = None

    def _screen(self, lines: list[bytes]) -> list[bytes]:
        """Show fresh lines to the tap, and take out the answers that cannot wait their turn."""
        if self._tap is not None:
            for line in lines:
                self._tap("received", line)
        return self._calls.take_urgent_answers(lines) if self._calls.urgent else lines

    async def _refuse(self, request_id: Any, code: int, message: str) -> None:
        with suppress(*_UNANSWERABLE):
            self._post(framing.error_frame(request_id, code, message))
        if self._outbox.congested:
            await self._outbox.flush()
