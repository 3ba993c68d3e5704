"""A turn's updates, as they come."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Self

import anyio

from agenthost.errors import BadRequest
from agenthost.state.turn import Turn
from libacp import Conn
from libacp import schema as s

BUFFERED_UPDATES = 64
# While the stream's body waits for another turn of the same agent, which queues behind these.
OVERTAKEN_UPDATES = 10_000

_bodies: ContextVar[tuple[tuple[Conn, "Updates", Context], ...]] = ContextVar(
    "agenthost.bodies", default=()
)
"""The streams whose bodies are running this code, each with the context outside it."""


class Updates:
    """An async iterator that ends with the turn, or raises what failed it.

    While its buffer is full, nothing more is read from the agent.
    """

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._buffer: deque[s.SessionUpdate] = deque()
        self._changed: anyio.Event | None = None
        self._ended = False
        self._overtakers = 0
        self._error: Exception | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> s.SessionUpdate:
        while not self._buffer:
            if self._ended:
                raise self._error or StopAsyncIteration
            await self._wait()
        update = self._buffer.popleft()
        if not self._buffer:
            self._wake()
        return update

    async def _put(self, update: s.SessionUpdate) -> None:
        if self._ended:
            return
        self._buffer.append(update)
        self._wake()
        while len(self._buffer) >= BUFFERED_UPDATES and not (self._ended or self._overtakers):
            await self._wait()
        if len(self._buffer) >= OVERTAKEN_UPDATES:
            problem = f"the stream fell behind by the limit of {OVERTAKEN_UPDATES:,} updates"
            self._end(BadRequest(f"{problem} while its body ran another turn; run that after it"))

    def _end(self, error: Exception | None = None) -> None:
        self._ended = True
        self._error = self._error or error
        self._wake()

    async def _wait(self) -> None:
        self._changed = self._changed or anyio.Event()
        await self._changed.wait()

    def _wake(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None


@contextmanager
def as_body(conn: Conn, updates: Updates) -> Iterator[None]:
    """Mark the body of a stream's loop. While the buffer is full, the reader waits for it."""
    token = _bodies.set((*_bodies.get(), (conn, updates, copy_context())))
    try:
        with conn.out_of_turn():
            yield
    finally:
        _bodies.reset(token)


@contextmanager
def overtaking(conn: Conn) -> Iterator[Context | None]:
    """Prevent a deadlock when the body of a stream's loop waits on the same agent.

    The reader is blocked on that loop, so the stream buffers its updates until the wait ends.
    Gives the context outside those streams, if any: there an answer comes after its updates.
    """
    around = [(updates, outside) for on, updates, outside in _bodies.get() if on is conn]
    for updates, _ in around:
        updates._overtakers += 1
        updates._wake()
    try:
        yield around[0][1] if around else None
    finally:
        for updates, _ in around:
            updates._overtakers -= 1
