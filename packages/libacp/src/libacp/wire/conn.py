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
from libacp.masking import mask_text
from libacp.tasks import background_tasks
from libacp.wire import framing, serving
from libacp.wire.calls import Call, Calls
from libacp.wire.codec import decode
from libacp.wire.inbox import Inbox
from libacp.wire.limits import Limits, size
from libacp.wire.method import Notification, Request
from libacp.wire.outbox import Outbox
from libacp.wire.routes import Routes, UnreadableParams, checked
from libacp.wire.serving import IncomingRequest, log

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
        self._answer_noise = answer_noise
        self._linger = linger
        self._inbox = Inbox(stream, self._limits, peer, self._screen)
        self._calls = Calls()
        self._running: dict[IncomingRequest, anyio.Event] = {}
        self._reported: set[str] = set()
        self._sends = count(1)
        self._reason: AcpError | None = None
        # Which notification is being handled, and which one the current task holds up.
        self._handling = 0
        self._holding: ContextVar[int | None] = ContextVar("libacp.holding", default=None)
        # A task that was woken or started, and must run before the next message is handled.
        self._next_to_run: object = None
        self._has_run: anyio.Event | None = None
        self.on_notification(CANCEL_REQUEST, self._cancel_request)

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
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
        if self._tap:
            self._tap("sent", data.removesuffix(b"\n"))
        self._outbox.post(data)
        await self.flush()

    async def flush(self) -> None:
        """Wait until all that was sent is written."""
        if self._outbox.emptied:
            await self._wait_for_peer(self._outbox.emptied)
        if self._outbox.closed:
            # The input knows the better reason, such as an exit status.
            if self._reason is None:
                await self._wait_for_peer(self._ended)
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
        """End our output, then handle what the peer still sends until it ends its own."""
        if self._reason is None:
            with anyio.move_on_after(_FLUSH_SECONDS):
                await self._outbox.flush()
            self._outbox.close()
            with anyio.move_on_after(_FLUSH_SECONDS):
                await self._send_eof()
            self._tasks.start_soon(
                self._end_when_idle, _PEER_CLOSE_SECONDS, "the connection was closed"
            )
        await self._ended.wait()

    # Sending

    def _post(self, frame: bytes) -> None:
        if len(frame) > self._limits.message_bytes + 1:
            limit = size(self._limits.message_bytes)
            raise LimitExceeded(f"a message of {len(frame)} bytes is past the limit of {limit}")
        if self._tap and not self._outbox.closed:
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
        while self._reason is None and (self._inbox.lines or not self._inbox.reading):  # noqa: ASYNC110
            await anyio.sleep(0.1)
        self._end(ConnectionClosed(reason))

    # Receiving

    async def _run(self) -> None:
        with self._dispatching:
            try:
                self._end(await self._dispatch_all())
            except Exception as error:
                serving.log_failure("the connection", error)
                self._end(ConnectionClosed(f"the connection failed: {error}"))
        with anyio.move_on_after(self._linger):
            await self._wait_for_requests()
        for request in self._running:
            request.cancel()
        with anyio.move_on_after(_FLUSH_SECONDS):
            await self._wait_for_requests()
        self._ended.set()

    async def _wait_for_requests(self) -> None:
        for finished in list(self._running.values()):
            await finished.wait()

    def _end(self, reason: AcpError) -> None:
        if self._reason is None:
            self._reason = reason
            self._calls.fail_all(reason)
            self._dispatching.cancel()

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
                await self._skip_unreadable(line, error)
                continue
            method = message.get("method") if type(message) is dict else None
            if type(method) is not str or "id" in message:
                await self._dispatch_other(line, message, method)
                continue
            self._holding.set(self._handling)
            try:
                if handler := handlers.get(method):
                    await handler(message.get("params"))
                elif "jsonrpc" in message:
                    await self._other_notification(method, message.get("params"))
                else:
                    await self._skip_noise(line, "it is not JSON-RPC", serving.INVALID_REQUEST)
            except UnreadableParams as error:
                self._report("params", f"skipped an invalid {method} from {self._peer}: {error}")
            except Exception as error:
                serving.log_failure(f"the handler of {method}", error)
            self._handling += 1
        return inbox.end

    async def _dispatch_other(self, line: bytes, message: Any, method: Any) -> None:
        if type(method) is str and ("jsonrpc" in message or method in self._requests):
            await self._start_request(message["id"], method, message.get("params"))
        elif not Calls.is_response(message):
            request_id = message.get("id") if method is not None and "jsonrpc" in message else None
            await self._skip_noise(line, "it is not JSON-RPC", serving.INVALID_REQUEST, request_id)
        elif call := self._calls.resolve(message):
            self._next_to_run = call
        elif not self._calls.was_sent(message.get("id")):
            self._report("answer", f"{self._peer} answered no request of ours: {_excerpt(line)}")

    async def _start_request(self, request_id: Any, method: str, params: Any) -> None:
        if len(self._running) >= self._limits.requests_in_flight:
            limit = self._limits.requests_in_flight
            problem = f"Past the limit of {limit} requests in flight"
            await self._refuse(request_id, serving.INTERNAL_ERROR, problem)
            return
        handler = self._requests.get(method) or partial(self._other_request, method)
        request = self._next_to_run = IncomingRequest(request_id, method)
        self._running[request] = anyio.Event()
        self._tasks.start_soon(self._serve, request, partial(handler, params))

    async def _serve(self, request: IncomingRequest, handle: Callable[[], Any]) -> None:
        self._ran(request)
        try:
            with suppress(LimitExceeded):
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

    async def _cancel_request(self, params: Any) -> None:
        if isinstance(params, dict) and "requestId" in params:
            wanted = params["requestId"]
            for request in self._running:
                if type(request.id) is type(wanted) and request.id == wanted:
                    request.cancel()

    def _screen(self, lines: list[bytes]) -> list[bytes]:
        """Show fresh lines to the tap, and take out the answers that cannot wait their turn."""
        if self._tap:
            for line in lines:
                self._tap("received", line)
        return self._calls.take_urgent_answers(lines) if self._calls.urgent else lines

    async def _skip_unreadable(self, line: bytes, error: InvalidMessage) -> None:
        if not line.strip():
            return
        match framing.salvage_id(line):
            case request_id, False if call := self._calls.get(request_id):
                call.fail_unreadable(error)
            case request_id, True:
                await self._skip_noise(line, str(error), serving.PARSE_ERROR, request_id)
            case _:
                await self._skip_noise(line, str(error), serving.PARSE_ERROR)

    async def _skip_noise(self, line: bytes, why: str, code: int, request_id: Any = None) -> None:
        kind = why if "limit" in why else "noise"
        self._report(kind, f"skipped a line from {self._peer}, as {why}: {_excerpt(line)}")
        if self._answer_noise or request_id is not None:
            title = "Parse error" if code == serving.PARSE_ERROR else "Invalid request"
            await self._refuse(request_id, code, f"{title}: {why}")

    async def _refuse(self, request_id: Any, code: int, message: str) -> None:
        self._post(framing.error_frame(request_id, code, message))
        if self._outbox.congested:
            await self._outbox.flush()

    def _report(self, kind: str, problem: str) -> None:
        """Warn of each kind of problem once: an agent that logs to stdout does so all day."""
        if kind not in self._reported:
            self._reported.add(kind)
            log.warning("%s", problem)


def _excerpt(line: bytes) -> str:
    return repr(mask_text(line[:1000].decode(errors="replace").strip())[:160])
