"""How long an agent has been silent while nothing of ours kept it waiting."""

import time
from collections.abc import Callable

import anyio


class Silence:
    """The timer behind `--idle-timeout`. It does not expire while `waits_for_us` returns true."""

    def __init__(self, seconds: float, waits_for_us: Callable[[], bool]) -> None:
        self._seconds = seconds
        self._waits_for_us = waits_for_us
        self._since = time.monotonic()

    def broken(self) -> None:
        """Restart the timer, as for a message in either direction."""
        self._since = time.monotonic()

    async def too_long(self) -> None:
        """Return when the timer expires."""
        self.broken()
        while (left := self._since + self._seconds - time.monotonic()) > 0 or self._waits_for_us():
            if left <= 0:
                self.broken()
            await anyio.sleep(max(left, 0))
