"""A sink for each output format. All show the agent's work on stderr; they differ on stdout."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import anyio

from agenthost import Event, Failure
from agenthost.toolkit import Control, Sink, events
from contenoxcli.errors import EXIT_CODES, GIVEN_UP
from contenoxcli.terminal import progress
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.person import TerminalPerson
from contenoxcli.terminal.status import Status
from contenoxcli.terminal.stdout import Stdout
from contenoxcli.terminal.terse import TerseProgress
from contenoxcli.terminal.text import note
from libacp import background_tasks
from libacp import schema as s

_HELD_CHARACTERS = 1024**2
_OPENING_LENGTH = 4096


class ProgressSink(Sink):
    """Shows a job's events on stderr, and asks its questions. Subclasses print to stdout.

    If `may_ask` is false, nobody is asked, and denials suggest no options, since the command has
    none that allow more. A `terse` sink, for `--quiet`, shows only warnings and denials.
    """

    def __init__(self, *, may_ask: bool = True, terse: bool = False) -> None:
        device = TerminalPerson.device() if may_ask else None
        self._person = TerminalPerson(device, self._asking) if device else None
        if person := self._person:
            self.ask, self.elicit = person.ask, person.elicit
        self._may_ask, self._terse = may_ask, terse
        self._stdout = Stdout()
        self._status = Status(self._stdout)
        self._progress = TerseProgress() if terse else progress.Progress()
        self._usage: s.UsageUpdate | None = None
        self._held: _Held | None = None

    @asynccontextmanager
    async def showing(self, control: Control) -> AsyncIterator[None]:
        """Keep output flowing during the block. If the reader of stdout leaves, stop `control`."""
        async with background_tasks() as tasks:
            tasks.start_soon(self._stdout.keep_flowing, control.stop)
            if not self._terse:
                tasks.start_soon(self._status.keep_showing)
            yield

    async def update(self, event: events.Updated) -> None:
        if event.reply is not None:
            self._print_reply(event.reply)
        elif type(event.update) is s.UsageUpdate:
            self._usage = event.update
        else:
            for line in self._progress.lines(event):
                await self._stdout.wait_for_stderr()
                self._note(line)
            self._status.tool_call = self._progress.pending_call
        self._print_event(event)
        if self._stdout.full:
            await self._stdout.flush()
        if self._held and self._held.size > _HELD_CHARACTERS:
            await self._held.released.wait()

    def note(self, event: Event) -> None:
        self._print_event(event)
        if self._person and isinstance(event, events.Starting):
            self._person.mask = event.secrets.mask_keys
        if isinstance(event, events.Waiting):
            self._show_held_back()
            self._status.wait_for(event.awaited)
        elif line := self._progress.event_line(event, hint=self._may_ask):
            self._note(line)

    def end_turn(self) -> None:
        self._show_held_back()
        self._status.clear()
        self._stdout.end_line()
        if self._usage and not self._terse:
            self._note(progress.usage_line(self._usage))
        self._usage = None

    def finish(
        self, result: dict[str, Any], failure: Failure | None, deadline: float
    ) -> Failure | None:
        """Print the result. Return the command's failure, which may come from writing stdout."""
        # After a timeout or a signal, do not wait for a stalled reader of stdout either.
        hurry = failure is not None and EXIT_CODES[failure.kind] >= GIVEN_UP
        self.end_turn()
        if failure and result.get("error"):
            result["error"]["message"] = advised(failure.message, failure.hint)
        if failure and isinstance(self._progress, TerseProgress) and self._progress.failed_check:
            self._note(self._progress.failed_check)
        self._print_result(result)
        if not self._stdout.drain(hurry=hurry, deadline=deadline):
            stalled = "timed out, waiting for the reader of stdout"
            return failure or Failure("timeout", stalled, hint=("timeout",))
        return failure or self._stdout.failure

    @contextmanager
    def quiet(self) -> Iterator[None]:
        with self._status.paused():
            self._stdout.make_way()
            yield

    def _print_reply(self, text: str) -> None: ...
    def _print_event(self, event: Event) -> None: ...
    def _print_result(self, result: dict[str, Any]) -> None: ...

    def _show_held_back(self) -> None:
        self._status.tool_call = None
        for line in self._progress.lines_held_back():
            self._note(line)

    def _note(self, text: str) -> None:
        if self._held:
            self._held.add(self._note, text)
            return
        self._status.clear()
        self._stdout.make_way()
        note(text)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Hold back other output while a question is open, or it might be mistaken for the
        question.
        """
        with self.quiet():
            held = self._held = _Held()
            try:
                yield
            finally:
                self._held = None
                held.release()


class TextSink(ProgressSink):
    """Prints the reply as it arrives."""

    needs_text = False
    _has_text = _after_a_turn = False
    opening = ""
    """The start of the reply. The rest is printed and not kept."""

    def end_turn(self) -> None:
        super().end_turn()
        self._has_text = False

    def _print_event(self, event: Event) -> None:
        if type(event) is events.Prompted:
            self._after_a_turn = self._has_text

    def _print_reply(self, text: str) -> None:
        if self._after_a_turn and text:
            # Set a retry's reply apart from the one before, with a blank line.
            self._after_a_turn = False
            self._stdout.end_line()
            text = f"\n{text}"
        self._has_text = True
        self.opening += text[: _OPENING_LENGTH - len(self.opening)]
        if self._held and self._stdout.shares_terminal:
            self._held.add(self._stdout.add_text, text)
        else:
            self._stdout.add_text(text)


class ValueSink(ProgressSink):
    """For a reply that must fit a schema: stdout has its JSON, or nothing."""

    needs_text = False

    def _print_result(self, result: dict[str, Any]) -> None:
        if not result["error"]:
            self._stdout.add_json(result["value"])


class IdSink(ProgressSink):
    """Prints only the id of a detached job."""

    def _print_result(self, result: dict[str, Any]) -> None:
        if not result["error"]:
            self._stdout.add_text(f"{result['job_id']}\n")


class JsonSink(ProgressSink):
    def _print_result(self, result: dict[str, Any]) -> None:
        self._stdout.add_json(result)


class NdjsonSink(ProgressSink):
    needs_each_chunk = True

    def _print_event(self, event: Event) -> None:
        if event.type:
            self._stdout.add_json(event.as_json())

    def _print_result(self, result: dict[str, Any]) -> None:
        self._stdout.add_json({"type": "result", **result})


class _Held:
    """Output that waits for the end of a question."""

    def __init__(self) -> None:
        self._writes: list[Callable[[], None]] = []
        self.size = 0
        self.released = anyio.Event()

    def add(self, write: Callable[[str], None], text: str) -> None:
        self._writes.append(partial(write, text))
        self.size += len(text) + 1

    def release(self) -> None:
        self.released.set()
        for write in self._writes:
            write()
