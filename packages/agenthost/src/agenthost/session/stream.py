"""Passes a turn's updates to an `async for` loop, with back-pressure.

One task reads the agent's messages, in order. When a stream's buffer is full, that reader waits for
the loop, and the agent in turn waits for the reader. This bounds memory, but it can deadlock: if
the loop's body calls the same agent, the answer is stuck behind updates that the loop is not
taking. Two measures prevent that.

- `as_body` lets the answers to ordinary calls from the body skip the queue.
- `overtaking` is for a call that needs its own updates too, such as another prompt. It lets the
  outer stream's buffer grow until that call ends.
"""

from __future__ import annotations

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
# The larger limit that applies during `overtaking`. The stream fails when it is reached.
OVERTAKEN_UPDATES = 10_000

_bodies: ContextVar[tuple[tuple[Conn, Updates, Context], ...]] = ContextVar(
    "agenthost.bodies", default=()
)
"""The streams whose blocks enclose the running code, each with the context from outside it."""


class Updates:
    """The updates of one turn, as an async iterator. Get one from `Session.stream`.

    Iteration ends with the turn, or raises the error that failed it. `turn` has the outcome. If the
    loop falls 64 updates behind, nothing more is read from the agent until it catches up.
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
    """Mark the code in a stream's block, so that its calls to the agent cannot deadlock."""
    token = _bodies.set((*_bodies.get(), (conn, updates, copy_context())))
    try:
        with conn.out_of_turn():
            yield
    finally:
        _bodies.reset(token)


@contextmanager
def overtaking(conn: Conn) -> Iterator[Context | None]:
    """Prevent a deadlock when the body of a stream's loop waits for updates of the same agent.

    The reader may be blocked on that loop, so the enclosing streams buffer their updates until the
    wait ends. Yields the context from outside those streams, or None if there are none. A request
    that is sent in that context gets its answer in order, after its updates.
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
