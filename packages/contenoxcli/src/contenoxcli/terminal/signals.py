"""The signals that end a command, and the kind of failure that each one is."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import TypeVar

import anyio

from libacp import background_tasks

T = TypeVar("T")

SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hangup"}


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
