"""A turn's updates, as they come."""

from collections import deque
from typing import Self

import anyio

from agenthost.session.turn import Turn
from libacp import schema as s

BUFFERED_UPDATES = 64


class Updates:
    """An async iterator that ends with the turn, or raises what failed it.

    While its buffer is full, nothing more is read from the agent.
    """

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._buffer: deque[s.SessionUpdate] = deque()
        self._changed: anyio.Event | None = None
        self._ended = False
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
        self._buffer.append(update)
        self._wake()
        while len(self._buffer) >= BUFFERED_UPDATES and not self._ended:
            await self._wait()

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
