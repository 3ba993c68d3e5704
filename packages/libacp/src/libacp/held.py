"""Keeps an `async with` block open in a task of its own.

A task group or cancel scope must be left by the task that entered it. A connection has both, yet
its users open it in one task and close it in another, or are cancelled and still want it to close
in order. So the connection gets a task that nothing else cancels.
"""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import copy_context
from typing import Generic, Self, TypeVar

import anyio
from anyio.abc import TaskGroup

from libacp.errors import ConnectionClosed

T = TypeVar("T")


class Held(Generic[T]):
    """The block of `manager`. `value` is what it gives, for as long as it is open."""

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self.value: T | None = None
        self.error: BaseException | None = None
        self.ended = anyio.Event()
        self._manager = manager
        self._scope = anyio.CancelScope()
        self._settled = anyio.Event()
        self._released = anyio.Event()

    def start(self, tasks: TaskGroup | None = None) -> Self:
        """Enter the block, in one of `tasks` or else in a task that belongs to no group."""
        if tasks is not None:
            tasks.start_soon(self._hold)
        elif anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            # The event loop keeps only a weak reference to a task.
            self._task = asyncio.create_task(self._hold())
        else:
            import trio

            trio.lowlevel.spawn_system_task(self._hold, context=copy_context())
        return self

    async def get(self) -> T:
        """Wait until the block is open. Raises what kept it from opening, or what ended it."""
        await self._settled.wait()
        if self.value is None:
            raise self.error or ConnectionClosed("the connection was closed")
        return self.value

    def release(self, within: float = math.inf) -> None:
        """Leave the block normally, and cancel it if that takes more than `within` seconds."""
        self.value = None
        if within and self._settled.is_set():
            self._scope.deadline = anyio.current_time() + within
            self._released.set()
        else:
            self._scope.cancel()

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with self._manager as self.value:
                    self._settled.set()
                    await self._released.wait()
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            self.error = error
        finally:
            self.value = None
            self._settled.set()
            self.ended.set()


@asynccontextmanager
async def held_open(
    manager: AbstractAsyncContextManager[T], *, grace: float = 0
) -> AsyncIterator[T]:
    """Use `manager` from any task. If the caller fails or is cancelled, it has `grace` to close."""
    held = Held(manager).start()
    try:
        yield await held.get()
        held.release()
        await held.ended.wait()
    finally:
        held.release(grace)
        await _wait_whatever_happens(held.ended)
        if held.error:
            raise held.error


async def _wait_whatever_happens(event: anyio.Event) -> None:
    """asyncio's `Task.cancel` passes through a shield, so it is caught here and raised later."""
    cancelled = None
    with anyio.CancelScope(shield=True):
        while not event.is_set():
            try:
                await event.wait()
            except asyncio.CancelledError as error:
                cancelled = error
    if cancelled:
        raise cancelled
