"""stdout while an agent runs.

Chunks are written in batches. A reader that stalls slows the agent, but never blocks the event
loop, so a timeout and Ctrl-C still work.
"""

import json
import math
import os
import select
import stat
import time
from collections.abc import Callable
from typing import Any

import anyio

from agenthost import Failure
from contenoxcli.terminal.stderr import STDERR
from contenoxcli.terminal.text import inert

_BATCH_CHARACTERS = 64 * 1024
_HURRIED_SECONDS = 1.0
_POLL_SECONDS = 0.02
_STDOUT, _STDERR = 1, 2


class Stdout:
    """A buffer for stdout. `add_text` never blocks; await `flush` when `full` is set."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._size = 0
        self._unwritten = bytearray()
        self._added: anyio.Event | None = None
        self._lock = anyio.Lock()
        mode = os.fstat(_STDOUT).st_mode
        # Once `select` reports a pipe as writable, it takes PIPE_BUF bytes without blocking.
        may_stall = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self._piece = select.PIPE_BUF if may_stall else _BATCH_CHARACTERS
        self.shares_terminal = os.isatty(_STDOUT) and os.isatty(_STDERR)
        self._shares_file = os.path.sameopenfile(_STDOUT, _STDERR)
        self.before_write: Callable[[], None] = lambda: None
        self._stalled = False
        self.mid_line = False
        self.full = False
        self.failure: Failure | None = None

    def add_text(self, text: str) -> None:
        self._parts.append(text)
        self._size += len(text) + 1
        self.full = self._size > _BATCH_CHARACTERS
        if self._added is not None:
            self._added.set()
            self._added = None

    def add_json(self, value: Any) -> None:
        self.add_text(json.dumps(value, separators=(",", ":")) + "\n")

    def end_line(self) -> None:
        self._encode()
        if self.mid_line or self._parts:
            self.add_text("\n")

    def make_way(self) -> None:
        """Call this before writing to stderr. If both go to one place, it ends and flushes our
        line.
        """
        if self.shares_terminal or self._shares_file:
            self.end_line()
            # A reader that has stalled is waited for once, and not again for each line.
            self._encode()
            self._stalled = not self._write(patience=0 if self._stalled else _HURRIED_SECONDS)

    async def wait_for_stderr(self) -> None:
        """Slow the agent down to the pace at which stderr is read."""
        if self._shares_file:
            await self.flush()
        while not STDERR.wait(0):  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS)

    async def keep_flowing(self, on_failure: Callable[[Failure], None]) -> None:
        """Write whatever was added, as soon as the agent pauses."""
        while self.failure is None:
            self._added = added = anyio.Event()
            await self.flush()
            if self.failure is None:
                await added.wait()
        on_failure(self.failure)

    async def flush(self) -> None:
        async with self._lock:
            self._encode()
            while not self._write(patience=0):
                await anyio.wait_writable(_STDOUT)

    def drain(self, *, hurry: bool, deadline: float = math.inf) -> bool:
        """Write the rest, blocking, and return whether all of it was written.

        With `hurry`, or past `deadline` on the monotonic clock, give up on a reader that stalls.
        """
        self._encode()
        if not hurry and deadline == math.inf:
            return self._write(patience=None)
        while not self._write(patience=_HURRIED_SECONDS):
            if hurry or time.monotonic() >= deadline:
                return False
        return True

    def _encode(self) -> None:
        text = "".join(self._parts)
        # Hold back a final carriage return. `inert` escapes one unless a line feed follows.
        self._parts = ["\r"] if text.endswith("\r") else []
        self._size, self.full = 0, False
        if text := text.removesuffix("\r"):
            self._unwritten += inert(text).encode()
            self.mid_line = not text.endswith("\n")

    def _write(self, patience: float | None) -> bool:
        """Write, waiting up to `patience` seconds at a time. Return whether nothing is left."""
        try:
            while self._unwritten and self.failure is None:
                if self._shares_file and not STDERR.wait(patience):
                    return False
                if not select.select([], [_STDOUT], [], patience)[1]:
                    return False
                self.before_write()
                del self._unwritten[: os.write(_STDOUT, self._unwritten[: self._piece])]
        except BlockingIOError:
            return False
        except BrokenPipeError:
            self.failure = Failure("output_closed", "the reader of stdout has gone")
        except OSError as error:
            self.failure = Failure("usage", f"cannot write to stdout: {error.strerror}")
        self._unwritten.clear()
        return True
