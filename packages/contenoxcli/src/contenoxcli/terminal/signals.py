"""The signals that end a command, and the kind of failure that each one is."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio

from libacp import background_tasks

T = TypeVar("T")

SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hangup"}
EVENT_LOOP: ContextVar[Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any]] = ContextVar(
    "contenox.loop", default=anyio.run
)
"""Runs a command's async part. A keeper has one loop for all its commands."""


async def with_signals(
    work: Callable[[], Awaitable[T]],
    on_signal: Callable[[signal.Signals], None],
    signals: Collection[signal.Signals] = SIGNALS,
) -> T:
    # Under nohup, a hangup stays ignored.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set()

    async def watch(received: AsyncIterator[signal.Signals]) -> None:
        async for number in received:
            on_signal(number)

    with anyio.open_signal_receiver(*set(signals) - ignored) as received:
        async with background_tasks() as tasks:
            tasks.start_soon(watch, received)
            return await work()
