"""Putting an agent's questions to the person at the terminal, one at a time."""

import os
import sys
import termios
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress

import anyio

from agenthost import Question
from contenoxcli.render.progress import question_lines
from contenoxcli.render.text import inert, one_line
from libacp import schema as s


class Person(ABC):
    def __init__(self) -> None:
        self._lock = anyio.Lock()

    @abstractmethod
    def show(self, text: str) -> None: ...

    @abstractmethod
    async def read_line(self, prompt: str) -> str | None:
        """What was typed, or `None` at the end of input."""

    @asynccontextmanager
    async def attention(self) -> AsyncIterator[None]:
        async with self._lock:
            yield

    async def ask(self, question: Question) -> bool | s.PermissionOption:
        # The labels are the agent's, and may mislead, so the kind stands beside each.
        offered = {str(n): option for n, option in enumerate(question.options, 1)}
        lines = question_lines(question)
        lines += [f"  {n}. {o.kind}: {one_line(o.name)}" for n, o in offered.items()]
        choices = f"y/N/1-{len(offered)}" if offered else "y/N"
        async with self.attention():
            self.show("\n".join(lines))
            while True:
                answer = (await self.read_line(f"Allow? [{choices}] ") or "n").strip().lower()
                if answer in offered:
                    return offered[answer]
                if answer in ("y", "yes", "n", "no", ""):
                    return answer.startswith("y")


class TerminalPerson(Person):
    """Asks on the terminal itself, so that stdin and stdout may be pipes."""

    def __init__(
        self, device: str, quiet: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        super().__init__()
        self._device = device
        self._quiet = quiet

    @staticmethod
    def device() -> str | None:
        terminals = [file for file in (sys.stdin, sys.stderr) if file and file.isatty()]
        if not terminals:
            return None
        with suppress(OSError):
            os.close(os.open("/dev/tty", os.O_RDWR))
            return "/dev/tty"
        return os.ttyname(terminals[0].fileno())

    @asynccontextmanager
    async def attention(self) -> AsyncIterator[None]:
        async with super().attention():
            self._fd = os.open(self._device, os.O_RDWR | os.O_NOCTTY)
            try:
                # What was typed before the question appeared is no answer to it.
                termios.tcflush(self._fd, termios.TCIFLUSH)
                with self._quiet():
                    yield
            finally:
                os.close(self._fd)

    def show(self, text: str) -> None:
        os.write(self._fd, f"{inert(text)}\n".encode())

    async def read_line(self, prompt: str) -> str | None:
        os.write(self._fd, inert(prompt).encode())
        line = b""
        try:
            await anyio.wait_readable(self._fd)
            line = os.read(self._fd, 65536)
        finally:
            if not line:
                with suppress(OSError):
                    os.write(self._fd, b"\n")
        return line.decode(errors="replace").rstrip("\n") if line else None
