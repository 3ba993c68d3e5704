"""The "Waiting for …" line on a terminal, which is erased before any other output."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from contenoxcli.terminal import text
from contenoxcli.terminal.stderr import STDERR
from contenoxcli.terminal.stdout import Stdout

_QUIET_SECONDS = 1.5


def can_redraw() -> bool:
    """Whether stderr is a terminal on which a line can be written over."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class Status:
    """Draws the line once all has been quiet for a while. Call `clear` before any other output."""

    def __init__(self, stdout: Stdout) -> None:
        self._stdout = stdout
        self._awaited = ""
        self.tool_call: str | None = None
        """A tool call to name in place of what is awaited."""
        self._since = self._last_activity = time.monotonic()
        self._visible = False
        self._paused = False
        if stdout.shares_terminal:
            stdout.before_write = self.clear

    def wait_for(self, awaited: str) -> None:
        self.clear()
        self._awaited = awaited
        self._since = self._last_activity

    def clear(self) -> None:
        self._last_activity = time.monotonic()
        if self._visible:
            self._visible = False
            self._draw("")

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.clear()
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    async def keep_showing(self) -> None:
        while can_redraw():
            await anyio.sleep(0.5)
            now = time.monotonic()
            in_the_way = self._stdout.shares_terminal and self._stdout.mid_line
            if now - self._last_activity >= _QUIET_SECONDS and not (self._paused or in_the_way):
                line = f"Waiting for {self.tool_call or self._awaited} ({now - self._since:.0f} s)"
                width = max(shutil.get_terminal_size().columns - 1, 20)
                self._visible = True
                # The cursor goes back, so that a warning from elsewhere writes over the line.
                self._draw(text.inert(text.one_line(line, width)))

    def _draw(self, line: str) -> None:
        STDERR.write(f"\r\x1b[K{line}\r".encode())
