"""Hands each message to whoever waits for it, in wire order.

One task reads and handles all messages, inline: a queue or a checkpoint for each would cost more
than decoding it. That is also what keeps them in order and slows a sender that floods.

A request's task starts, or a caller whose answer has come resumes, before the next message is
handled. So a cancel cannot overtake its prompt, and a relay keeps the order of the wire.
"""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from libacp.errors import AcpError, InvalidMessage, LimitExceeded
from libacp.wire import framing, serving
from libacp.wire.calls import Call, Calls
from libacp.wire.inbox import Inbox
from libacp.wire.noise import Noise
from libacp.wire.outbox import Outbox
from libacp.wire.routes import Routes, UnreadableParams
from libacp.wire.serving import IncomingRequest, Running

# What posting an error raises if the id that it must repeat is too long or too deep.
_UNANSWERABLE = (LimitExceeded, InvalidMessage)


class Dispatcher:
    def __init__(
        self,
        *,
        routes: Routes,
        calls: Calls,
        running: Running,
        inbox: Inbox,
        outbox: Outbox,
        post: Callable[[bytes], None],
        tasks: TaskGroup,
        peer: str,
        answer_noise: bool,
        most_in_flight: int,
    ) -> None:
        self._routes = routes
        self._calls = calls
        self._running = running
        self._inbox = inbox
        self._outbox = outbox
        self._post = post
        self._tasks = tasks
        self._noise = Noise(peer, answer_noise, self._refuse)
        self._most_in_flight = most_in_flight
        # Which notification is being handled, and which one the current task holds up.
        self.handling = 0
        self.params: Any = None
        self.holding: ContextVar[int | None] = ContextVar("libacp.holding", default=None)
        # A task that was woken or started, and must run before the next message is handled.
        self._next_to_run: object = None
        self._has_run: anyio.Event | None = None

    async def run(self) -> AcpError:
        """Handle messages until the input ends, and return why it did."""
        inbox, lines, handlers = self._inbox, self._inbox.lines, self._routes._notifications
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
            self.holding.set(self.handling)
            try:
                if (handler := handlers.get(method)) is not None:
                    params = self.params = message.get("params")
                    await handler(params)
                else:
                    await self._dispatch_unknown(line, message)
            except Exception as error:
                self._handler_failed(method, error)
            except anyio.get_cancelled_exc_class() as error:
                await serving.absorb_stray_cancellation(f"the handler of {method}", error)
            self.handling += 1
        return inbox.end

    async def _dispatch_unknown(self, line: bytes, notification: dict[str, Any]) -> None:
        if "jsonrpc" in notification:
            await self._routes._other_notification(
                notification["method"], notification.get("params")
            )
        else:
            await self._noise.not_rpc(line, notification)

    def _handler_failed(self, method: str, error: Exception) -> None:
        if isinstance(error, UnreadableParams):
            self._noise.invalid_params(method, error)
        else:
            serving.log_failure(f"the handler of {method}", error)

    async def _dispatch_other(self, line: bytes, message: Any, method: Any) -> None:
        is_request = type(method) is str and (
            "jsonrpc" in message or method in self._routes._requests
        )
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
        if len(self._running) >= self._most_in_flight:
            limit = self._most_in_flight
            problem = f"Past the limit of {limit} requests in flight"
            await self._refuse(request_id, serving.INTERNAL_ERROR, problem)
            return
        if (handler := self._routes._requests.get(method)) is None:
            handler = partial(self._routes._other_request, method)
        request = self._next_to_run = IncomingRequest(request_id, method)
        self._running[request] = anyio.Event()
        self._tasks.start_soon(self._serve, request, partial(handler, params))

    async def _serve(self, request: IncomingRequest, handle: Callable[[], Any]) -> None:
        self.ran(request)
        try:
            with suppress(*_UNANSWERABLE):
                await serving.answer(request, handle, self._post)
            # The request keeps its place until then, which bounds what a deaf peer can queue.
            if self._outbox.congested:
                await self._outbox.flush()
        finally:
            self._running.pop(request).set()

    def ran(self, task: Call | IncomingRequest) -> None:
        if self._next_to_run is task:
            self._next_to_run = None
            if self._has_run is not None:
                self._has_run.set()
                self._has_run = None

    async def _refuse(self, request_id: Any, code: int, message: str) -> None:
        with suppress(*_UNANSWERABLE):
            self._post(framing.error_frame(request_id, code, message))
        if self._outbox.congested:
            await self._outbox.flush()
