"""Putting an agent's questions to the person at the terminal, one at a time."""

from __future__ import annotations

import os
import select
import sys
import termios
import time
import tty
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace

import anyio

from agenthost import Question
from agenthost.toolkit import Secrets
from contenoxcli.terminal import forms
from contenoxcli.terminal.progress import question_lines
from contenoxcli.terminal.text import inert, one_line
from libacp import schema as s

# How long typing must have stopped before a question is shown, so that stray keys do not answer it.
PAUSE_SECONDS = 0.6
_ALWAYS_LASTS = (
    "  The agent may save an allow_always: it then outlasts this job, and overrides a deny rule."
)
_FORM_HELP = "Enter keeps a [default]. /skip leaves a field out; /decline or /cancel ends."


class _Left(Exception):
    """The person has declined or cancelled a form or a link."""

    def __init__(self, response: s.ElicitationDeclined | s.ElicitationCancelled) -> None:
        self.response = response


class Person(ABC):
    """Asks a person an agent's permission requests and forms. A subclass does the I/O."""

    def __init__(self) -> None:
        self._lock = anyio.Lock()
        self.mask = Secrets().mask_keys
        """Hides keys in what the agent asks. A job replaces it once it knows its agent's."""

    @abstractmethod
    def show(self, text: str) -> None: ...

    @abstractmethod
    async def read_line(self, prompt: str) -> str | None:
        """What was typed, or `None` at the end of input."""

    @asynccontextmanager
    async def attention(self) -> AsyncIterator[None]:
        async with self._lock:
            yield

    def describe(self, question: Question) -> list[str]:
        return question_lines(question)

    async def read_decision(self, question: Question, prompt: str) -> str | None:
        return await self.read_line(prompt)

    async def confirm(self, text: str, question: str) -> bool:
        async with self.attention():
            self.show(text)
            return (await self.read_line(f"{question} [y/N] ") or "").strip().lower() in (
                "y",
                "yes",
            )

    async def pick(self, question: str, choices: Sequence[str]) -> int | None:
        """Return the index of the choice that the person takes, or None if they take none."""
        numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
        prompt = f"Which? [N/1{f'-{len(choices)}' * (len(choices) > 1)}] "
        async with self.attention():
            self.show("\n".join([question, *(f"  {n}. {text}" for n, text in numbered.items())]))
            while True:
                answer = (await self.read_line(prompt) or "").strip().lower()
                if answer in numbered or answer in ("", "n", "no"):
                    return int(answer) - 1 if answer in numbered else None

    async def ask(self, question: Question) -> bool | s.PermissionOption:
        # The agent writes the labels, which may mislead, so show each option's kind too.
        offered = {str(n): option for n, option in enumerate(question.options, 1)}
        # Titles and labels are shortened, and half of a key would not be found afterwards.
        others = [replace(other, title=self.mask(other.title)) for other in question.others]
        lines = self.describe(replace(question, title=self.mask(question.title), others=others))
        lines += [f"  {n}. {o.kind}: {one_line(self.mask(o.name))}" for n, o in offered.items()]
        if any(option.kind == "allow_always" for option in question.options):
            lines.append(_ALWAYS_LASTS)
        choices = f"y/N/1-{len(offered)}" if offered else "y/N"
        prompt = f"Which? [N/1-{len(offered)}] " if question.is_choice else f"Allow? [{choices}] "
        async with self.attention():
            self.show(self.mask("\n".join(lines)))
            while True:
                answer = (await self.read_decision(question, prompt) or "n").strip().lower()
                if answer in offered:
                    return offered[answer]
                if answer in ("n", "no", "", *(() if question.is_choice else ("y", "yes"))):
                    return answer.startswith("y")

    async def elicit(
        self, request: s.FormElicitation | s.UrlElicitation, *, agent: str = "The agent"
    ) -> s.CreateElicitationResponse:
        """Fill in a form, or consent to a link. A link is only shown: the person opens it."""
        async with self.attention():
            self.show(f"{agent} asks: {self.mask(request.message)}")
            try:
                if isinstance(request, s.FormElicitation):
                    return s.ElicitationAccepted(content=await self._fill(request.requested_schema))
                self.show("\n".join(forms.link_lines(request.url)))
                prompt = "Will you open it in your browser? [y/N] "
                if await self._choose(prompt, default="no") == "y":
                    return s.ElicitationAccepted()
            except _Left as left:
                return left.response
        return s.ElicitationDeclined()

    async def _fill(self, form: s.ElicitationSchema) -> dict[str, forms.Value]:
        try:
            fields = forms.fields_of(form)
        except ValueError as error:
            self.show(f"The form was declined: {error}.")
            raise _Left(s.ElicitationDeclined()) from None
        self.show("\n".join(filter(None, [form.title, form.description, _FORM_HELP])))
        values = {field.name: field.default for field in fields}
        while True:
            for field in fields:
                values[field.name] = await self._read_field(field, values[field.name])
            review = [f"  {field.label}: {forms.spelled(values[field.name])}" for field in fields]
            self.show("\n".join(["Your answers:", *review] if fields else ["It has no fields."]))
            match await self._choose("Send? [y/n/edit] ", also="edit"):
                case "y":
                    return {name: value for name, value in values.items() if value is not None}
                case "n":
                    raise _Left(s.ElicitationDeclined())

    async def _read_field(self, field: forms.Field, kept: forms.Value | None) -> forms.Value | None:
        self.show("\n".join(field.lines()))
        offer = "" if kept is None else f" [{one_line(forms.spelled(kept), 40)}]"
        while True:
            typed = await self._read_answer(f"{field.label}{offer}: ")
            if not typed and kept is not None:
                return kept
            try:
                if typed not in ("", "/skip"):
                    return field.parse(typed)
                if not field.required:
                    return None
                self.show("  This field is required.")
            except ValueError as error:
                self.show(f"  {error}.")

    async def _choose(self, prompt: str, *, also: str = "", default: str = "") -> str:
        """The first letter of yes, no or `also`, whichever is typed."""
        while True:
            typed = (await self._read_answer(prompt)).lower() or default
            if typed and any(word.startswith(typed) for word in ("yes", "no", also)):
                return typed[0]

    async def _read_answer(self, prompt: str) -> str:
        line = await self.read_line(prompt)
        if line is None or line.strip() == "/cancel":
            raise _Left(s.ElicitationCancelled())
        if line.strip() == "/decline":
            raise _Left(s.ElicitationDeclined())
        return line.strip()


class TerminalPerson(Person):
    """Asks on the terminal itself, so that stdin and stdout may be pipes."""

    def __init__(
        self, device: str, quiet: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        super().__init__()
        self._device = device
        self._quiet = quiet
        self._answered = -PAUSE_SECONDS

    @staticmethod
    def device() -> str | None:
        """Return the path of a terminal on which to ask, or None if there is none."""
        terminals = [file.fileno() for file in (sys.stdin, sys.stderr) if file and file.isatty()]
        if not terminals:
            return None
        # Prefer the terminal's own device name, since macOS cannot poll /dev/tty. But after `su`,
        # that device belongs to another user, and only /dev/tty opens.
        for terminal in terminals:
            with suppress(OSError):
                os.tcgetpgrp(terminal)  # Fails unless it is the terminal that controls us.
                return _openable(os.ttyname(terminal))
        with suppress(OSError):
            return _openable("/dev/tty")
        with suppress(OSError):
            return _openable(os.ttyname(terminals[0]))
        return None

    @asynccontextmanager
    async def attention(self) -> AsyncIterator[None]:
        """Hold this around a question, so that only one is open at a time."""
        async with super().attention():
            self._fd = os.open(self._device, os.O_RDWR | os.O_NOCTTY)
            try:
                with self._quiet():
                    await self._drop_typing()
                    yield
            finally:
                os.close(self._fd)

    async def _drop_typing(self) -> None:
        """Discard what was typed ahead, and wait for typing to stop, so that it answers nothing."""
        await anyio.sleep(max(self._answered + PAUSE_SECONDS - time.monotonic(), 0))
        settings = termios.tcgetattr(self._fd)
        # In line mode, an unfinished line would not show as pending input.
        tty.setcbreak(self._fd, termios.TCSANOW)
        try:
            typed = False
            while select.select([self._fd], [], [], 0)[0]:
                typed = True
                termios.tcflush(self._fd, termios.TCIFLUSH)
                await anyio.sleep(PAUSE_SECONDS)
        finally:
            with suppress(termios.error):
                termios.tcsetattr(self._fd, termios.TCSANOW, settings)
        if typed:
            self.show("")

    def show(self, text: str) -> None:
        with open(self._fd, "w", encoding="utf-8", closefd=False) as terminal:
            print(inert(text), file=terminal)

    async def read_line(self, prompt: str) -> str | None:
        os.write(self._fd, inert(prompt).encode())
        line = b""
        try:
            line = await self._read()
            self._answered = time.monotonic()
        finally:
            if not line:
                with suppress(OSError):
                    os.write(self._fd, b"\n")
        return line.decode(errors="replace").rstrip("\n") if line else None

    async def _read(self) -> bytes:
        # Ctrl-C empties the terminal's input, so a line that was ready may be gone when it is read.
        os.set_blocking(self._fd, False)
        try:
            while True:
                await anyio.wait_readable(self._fd)
                with suppress(BlockingIOError):
                    return os.read(self._fd, 65536)
        finally:
            os.set_blocking(self._fd, True)


def _openable(device: str) -> str:
    os.close(os.open(device, os.O_RDWR | os.O_NOCTTY))
    return device
