"""Runs blocking work in a thread, in a way that its caller can still cancel."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import anyio

from agentregistry.toolkit import giving_up_when

T = TypeVar("T")

_in_worker: ContextVar[bool] = ContextVar("agenthost.threads", default=False)


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread, and wait for it.

    If the caller is cancelled, `work` ends at its next wait for git, for a lock or for a pipe.
    """

    def cancellable() -> T:
        _in_worker.set(True)
        with giving_up_when(check_cancelled):
            return work()

    return await anyio.to_thread.run_sync(cancellable)


def check_cancelled() -> bool:
    """In work that `in_thread` runs, raise the cancellation of its caller. Else return False."""
    if _in_worker.get():
        anyio.from_thread.check_cancelled()
    return False
