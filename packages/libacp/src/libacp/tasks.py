"""Tasks that serve a block of code and end with it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


@asynccontextmanager
async def background_tasks() -> AsyncIterator[TaskGroup]:
    """A task group that is cancelled when the block ends, and raises no `ExceptionGroup`.

    An error in the block or, failing that, the first in a task comes out as itself.
    """
    failure: BaseException | None = None
    try:
        async with anyio.create_task_group() as tasks:
            try:
                yield tasks
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:
                failure = error
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        failure = failure or group.exceptions[0]
    if failure is not None:
        raise failure


async def first(*waits: Callable[[], Awaitable[T]]) -> T:
    """What the first of these to end returns or raises. The others are cancelled."""
    results: list[T] = []

    async def race(wait: Callable[[], Awaitable[T]]) -> None:
        results.append(await wait())
        tasks.cancel_scope.cancel()

    async with background_tasks() as tasks:
        for wait in waits:
            tasks.start_soon(race, wait)
        await anyio.sleep_forever()
    return results[0]
