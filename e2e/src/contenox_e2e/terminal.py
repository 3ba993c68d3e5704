"""A person's terminal: a real pty, and an emulator that tells what is on its screen."""

import os
import time
from collections.abc import Callable

import pexpect  # type: ignore[import-untyped]
import pyte

from contenox_e2e.shell import Shell

ENTER, CTRL_C, CTRL_D, TAB, UP = "\r", "\x03", "\x04", "\t", "\x1b[A"
ROWS, COLUMNS = 120, 160
# A guard against hangs, not a measure of speed.
_DEADLINE_SECONDS = 60


class PseudoTerminal:
    """Runs a line of `sh` in the shell's workspace."""

    def __init__(self, shell: Shell, line: str, columns: int = COLUMNS, **env: str) -> None:
        inherited = {
            k: v for k, v in shell.env.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")
        }
        program, *args = map(str, [*shell.prefix, "sh", "-c", line])
        self.child = pexpect.spawn(
            program,
            args,
            cwd=os.fspath(shell.workspace),
            env=inherited | {"TERM": "xterm-256color"} | env,
            dimensions=(ROWS, columns),
            encoding="utf-8",
            timeout=_DEADLINE_SECONDS,
        )
        self.raw = ""
        """All that was written to the terminal."""
        self._screen = pyte.Screen(columns, ROWS)
        self._stream = pyte.Stream(self._screen)

    @property
    def lines(self) -> list[str]:
        # The emulator's own `display` visits every cell, and most rows are empty.
        rows = (self._screen.buffer[y] for y in range(ROWS))
        columns = range(self._screen.columns)
        return ["".join(r[x].data for x in columns).rstrip() if r else "" for r in rows]

    @property
    def text(self) -> str:
        return "\n".join(self.lines).rstrip()

    def press(self, *keys: str) -> None:
        self.child.send("".join(keys))

    def see(self, text: str) -> None:
        """Wait until this is on the screen."""
        self.read_until(lambda: text in self.text, text)

    def answer(self, prompt: str, line: str) -> None:
        """Wait until the cursor stands just after this prompt, and enter a line."""
        cursor = self._screen.cursor
        self.read_until(lambda: self.lines[cursor.y].endswith(prompt), prompt)
        row = cursor.y
        self.press(line, ENTER)
        self.read_until(lambda: cursor.y != row, "the line to be taken")

    def colour_of(self, line: str) -> str:
        """The colour at the end of a line of the screen."""
        return self._screen.buffer[self.lines.index(line)][len(line) - 1].fg

    def exit_code(self) -> int | None:
        deadline = time.monotonic() + _DEADLINE_SECONDS
        while self._read(deadline, "the exit"):
            pass
        code: int | None = self.child.wait()
        return code

    def hang_up(self) -> None:
        """Close the window."""
        self.child.ptyproc.fileobj.close()

    def close(self) -> None:
        # pexpect gives each signal a tenth of a second, which a busy machine may not meet.
        self.child.ptyproc.delayafterterminate = 1
        self.child.close(force=True)

    def read_until(self, done: Callable[[], bool], awaited: str) -> None:
        deadline = time.monotonic() + _DEADLINE_SECONDS
        while not done():
            assert self._read(deadline, awaited), f"ended before {awaited!r}:\n{self.text}"

    def _read(self, deadline: float, awaited: str) -> bool:
        assert time.monotonic() < deadline, f"still waiting for {awaited!r}:\n{self.text}"
        try:
            data = self.child.read_nonblocking(65536, timeout=1)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        return True
