"""A chat without a full terminal: each line of stdin is a turn, shown as `run` shows one."""

import sys

from agenthost import Connection, Failure, Session
from agenthost.toolkit import AgentFiles, Control
from contenoxcli.chat.loop import ChatLoop
from contenoxcli.errors import CommandError
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.running import fail_with, run_controlled
from contenoxcli.terminal.sinks import TextSink
from contenoxcli.terminal.stdin import MAX_STDIN_BYTES, decoded, read_stdin
from contenoxcli.terminal.text import note


def chat_by_lines(loop: ChatLoop) -> None:
    control, front = Control(), _Lines(loop.job.prompt)

    async def work() -> None:
        async with front.sink.showing(control), control.running():
            try:
                await loop.run(front)
            except CommandError as error:
                control.fail(Failure(error.kind, str(error), hint=error.hint))

    run_controlled(work, control)
    if failures := front.failures:
        control.fail(Failure(failures[0].kind, f"{len(failures)} of the turns failed; see above"))
    if failure := front.sink.finish({}, control.failure, control.deadline):
        fail_with(failure)


class _Lines:
    """The `Front` that reads messages from stdin. `first` is a message to send before those."""

    def __init__(self, first: str) -> None:
        self.sink = TextSink()
        self.failures: list[Failure] = []
        self.turn_ended = self.sink.end_turn
        self._first = first
        self._unread = bytearray()

    def opened(self, conn: Connection, session: Session, files: AgentFiles) -> None:
        if sys.stdin and sys.stdin.isatty():
            note(f"Each line is a message to {conn.name}. Ctrl-D ends.")

    def show_recap(self, lines: list[str]) -> None:
        if sys.stdin and sys.stdin.isatty():
            self.tell("\n".join(lines))

    def started_anew(self, session: Session) -> None:
        self.tell("This is a new session.")

    async def next_message(self) -> str | None:
        message, self._first = self._first, ""
        with self.sink.quiet():
            while not message.strip():
                if not (line := await self._read_line()):
                    return None
                message = decoded(line, "a line of stdin").rstrip("\r\n")
        return message

    def tell(self, text: str) -> None:
        with self.sink.quiet():
            note(text)

    def show_patch(self, lines: list[str]) -> None:
        self.tell("\n".join(lines))

    def turn_failed(self, failure: Failure) -> None:
        self.failures.append(failure)
        self.tell(f"error: {advised(failure.message, failure.hint)}")

    async def _read_line(self) -> bytearray:
        unread, searched = self._unread, 0
        while not (end := unread.find(b"\n", searched) + 1):
            searched = len(unread)
            if searched > MAX_STDIN_BYTES:
                limit = MAX_STDIN_BYTES // 1024**2
                raise CommandError("usage", f"a line of stdin is past the limit of {limit} MiB")
            if not (chunk := await read_stdin()):
                end = searched
                break
            unread += chunk
        line = unread[:end]
        del unread[:end]
        return line
