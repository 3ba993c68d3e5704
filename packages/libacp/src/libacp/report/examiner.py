"""Putting questions to a peer that may do anything. Every wait ends."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from itertools import count
from typing import Any, Self

import anyio
from anyio.abc import ByteStream

from libacp.errors import AcpError, LimitExceeded
from libacp.report.checks import Broken, Skip
from libacp.report.results import Role
from libacp.report.traffic import Exchange, Frame, Traffic
from libacp.tasks import background_tasks
from libacp.wire.conn import Conn
from libacp.wire.framing import dump, notification_frame
from libacp.wire.limits import Limits

UNKNOWN_METHOD = "_contenox/unknown"

_SILENCES_TO_GIVE_UP = 2

# A connection warns of what it forgives. While a peer is graded, the report says that instead.
_examining = ContextVar("libacp.examining", default=False)
logging.getLogger("libacp").addFilter(
    lambda record: record.levelno != logging.WARNING or not _examining.get()
)


class Examiner(anyio.AsyncContextManagerMixin):
    """One connection to the peer. Register handlers on `conn`, then use `async with`.

    Requests go out raw and their answers are read from `wire`, so `Conn` forgives nothing here.
    """

    def __init__(
        self, stream: ByteStream, peer: Role, patience: float, limits: Limits | None = None
    ) -> None:
        self.wire = Traffic(peer)
        self.conn = Conn(stream, limits=limits, tap=self._tap, peer=f"the {peer}")
        self.patience = patience
        self.over: str | None = None
        """Why no more probes can run."""
        self._ids = count(1)
        self._silences = 0
        self._changed = anyio.Event()

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        async def wake_when_closed() -> None:
            await self.conn.wait_closed()
            self._changed.set()

        token = _examining.set(True)
        try:
            async with self.conn, background_tasks() as tasks:
                tasks.start_soon(wake_when_closed)
                yield self
        finally:
            _examining.reset(token)

    def _tap(self, direction: str, line: bytes) -> None:
        self.wire.record(direction, line)
        self._changed.set()

    async def send(self, line: bytes) -> None:
        """Write a line. If the peer does not take it, the wait for its answer will tell."""
        with anyio.move_on_after(self.patience), suppress(AcpError):
            await self.conn.send_raw(line)

    async def tell(self, method: str, params: Any) -> Frame:
        """Send a notification."""
        position = len(self.wire.sent)
        await self.send(notification_frame(method, params))
        return self.wire.sent[position]

    async def start(
        self, method: str, params: Any, request_id: int | str | None = None
    ) -> Exchange:
        """Send a request, without waiting for its answer."""
        chosen = next(self._ids) if request_id is None else request_id
        position = len(self.wire.ours)
        request = {"jsonrpc": "2.0", "id": chosen, "method": method, "params": params}
        await self.send(dump(request) + b"\n")
        return self.wire.ours[position]

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Whether the frames met a condition in time. Skips the check if the peer leaves."""
        with anyio.move_on_after(self.patience if seconds is None else seconds):
            while not condition():
                if self.conn.close_reason:
                    self.over = self.wire.lost = str(self.conn.close_reason)
                    self.wire.past_limit |= isinstance(self.conn.close_reason, LimitExceeded)
                    raise Skip("the connection ended first")
                if self._changed.is_set():
                    self._changed = anyio.Event()
                await self._changed.wait()
        return bool(condition())

    async def finish(self, exchange: Exchange, seconds: float | None = None) -> Exchange:
        """Wait for an answer. Silence breaks the rule, and enough of it ends the probing."""
        seconds = self.patience if seconds is None else seconds
        if await self.until(lambda: exchange.answer, seconds):
            self._silences = 0
            return exchange
        raise self.silence(exchange, seconds)

    def silence(self, exchange: Exchange, seconds: float) -> Broken:
        """Note that a request went unanswered."""
        exchange.overdue = True
        self._silences += 1
        if self._silences >= _SILENCES_TO_GIVE_UP:
            self.over = f"the {self.wire.peer} stopped answering"
        problem = f"no answer to {exchange.request.method} in {seconds:g} s"
        return Broken(problem, exchange.request)

    async def ask(self, method: str, params: Any, seconds: float | None = None) -> Exchange:
        """Send a request, and wait for its result or error."""
        return await self.finish(await self.start(method, params), seconds)

    async def ping(self) -> Exchange:
        """Make sure that the peer has read all that was sent so far."""
        pings = self.wire.asked(UNKNOWN_METHOD)
        if pings and pings[0].overdue:
            raise Skip(f"the {self.wire.peer} does not answer unknown requests, which this needs")
        return await self.ask(UNKNOWN_METHOD, {})

    @asynccontextmanager
    async def tolerated(self) -> AsyncIterator[None]:
        """The peer must still answer after what the block sends."""
        try:
            await self.ping()
        except Broken as silence:
            raise Skip(str(silence)) from silence
        position = len(self.wire.sent)
        try:
            yield
            await self.ping()
        except Skip as skip:
            if (reason := self.wire.lost) is None or self.wire.past_limit:
                raise
            # This check takes the blame, at its own level.
            self.wire.lost = None
            raise Broken(f"after this frame, {reason}", self.wire.sent[position]) from skip
        except Broken as silence:
            raise Broken(f"after this frame, {silence}", self.wire.sent[position]) from silence
