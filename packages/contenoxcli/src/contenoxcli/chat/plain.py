"""A chat without a full terminal: each line of stdin is a turn, shown as `run` shows one."""

import os
import select
import sys

import anyio

from agenthost import Connection, Harness, Policy, Session
from contenoxcli.chat.conversation import Conversation
from contenoxcli.driving.prompt import MAX_STDIN_BYTES
from contenoxcli.driving.reporter import Reporter
from contenoxcli.failure import Failure
from contenoxcli.render.output import Output
from contenoxcli.render.text import note
from contenoxcli.running import Control, run_async
from libacp import background_tasks


def chat_by_lines(conversation: Conversation, policy: Policy, first: str) -> None:
    output = Output()

    async def work(control: Control) -> None:
        reporter = Reporter(policy, "text", output, control, may_ask=True)
        front = _Lines(reporter, output, first)
        try:
            async with background_tasks() as tasks:
                reporter.start(tasks)
                await conversation.run(front)
        finally:
            output.end_line()
        if failures := front.failures:
            raise Failure(failures[0].kind, f"{len(failures)} of the turns failed; see above")

    try:
        run_async(work)
    except Failure as failure:
        output.drain(hurry=failure.exit_code >= 124)
        raise
    output.drain(hurry=False)
    if output.failure:
        raise output.failure


class _Lines:
    def __init__(self, reporter: Reporter, output: Output, first: str) -> None:
        self.harness: Harness = reporter
        self.failures: list[Failure] = []
        self.wait_for = reporter.wait_for
        self.turn_ended = reporter.finish
        self._reporter = reporter
        self._output = output
        self._first = first
        self._unread = bytearray()

    def opened(self, conn: Connection, session: Session) -> None:
        self._reporter.session_opened(session)
        if sys.stdin and sys.stdin.isatty():
            note(f"Each line is a message to {conn.name}. Ctrl-D ends.")

    async def next_message(self) -> str | None:
        message, self._first = self._first, ""
        with self._reporter.quiet():
            while not message.strip():
                if not (line := await self._read_line()):
                    return None
                message = line.decode("utf-8-sig", "replace").rstrip("\r\n")
        return message

    def tell(self, text: str) -> None:
        with self._reporter.quiet():
            note(text)

    def turn_failed(self, failure: Failure) -> None:
        self.failures.append(failure)
        self.tell(f"error: {failure}")

    async def _read_line(self) -> bytearray:
        unread, searched = self._unread, 0
        while not (end := unread.find(b"\n", searched) + 1):
            searched = len(unread)
            if searched > MAX_STDIN_BYTES:
                limit = MAX_STDIN_BYTES // 1024**2
                raise Failure("usage", f"a line of stdin is past the limit of {limit} MiB")
            if not (chunk := await _read_stdin()):
                end = searched
                break
            unread += chunk
        line = unread[:end]
        del unread[:end]
        return line


async def _read_stdin() -> bytes:
    if sys.stdin is None:
        return b""
    try:
        # A plain file is always ready, and cannot be waited for.
        if not select.select([0], [], [], 0)[0]:
            await anyio.wait_readable(0)
        return os.read(0, 65536)
    except OSError as error:
        raise Failure("usage", f"cannot read stdin: {error.strerror}") from error
