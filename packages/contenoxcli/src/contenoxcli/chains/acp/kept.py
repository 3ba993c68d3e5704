"""Keeps a connection open across turns, in a task of its own, since each turn is another task."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from contenoxcli.chains.errors import TaskFailed

T = TypeVar("T")


class Kept(Generic[T]):
    def __init__(
        self, tasks: TaskGroup, opener: Callable[[], AbstractAsyncContextManager[T]]
    ) -> None:
        self.value: T | None = None
        self._error: Exception = TaskFailed("it was closed")
        self._scope = anyio.CancelScope()
        self._settled, self._released, self.ended = anyio.Event(), anyio.Event(), anyio.Event()
        tasks.start_soon(self._keep, opener)

    async def _keep(self, opener: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        try:
            with self._scope:
                async with opener() as self.value:
                    self._settled.set()
                    await self._released.wait()
        except Exception as error:
            self._error = error
        finally:
            self.value = None
            self._settled.set()
            self.ended.set()

    async def get(self) -> T:
        """The connection once it is open, or else what ended it."""
        await self._settled.wait()
        if self.value is None:
            raise self._error
        return self.value

    def release(self) -> None:
        """Begin an orderly close."""
        self._released.set()
        if not self._settled.is_set():
            self.abort()

    def abort(self) -> None:
        self.value = None
        self._scope.cancel()
