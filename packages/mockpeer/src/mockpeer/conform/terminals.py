"""Terminals. The commands are `cat`, `printenv` and `sh -c 'exit 7'`, in the scratch folder."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from typing import Any

import anyio

from libacp.report.toolkit import Broken, Checks, Exchange, Skip, require
from libacp.schema import ErrorCode
from mockpeer.conform.exam import ClientExam, granted, served

PROBES = probe = Checks[ClientExam]()

_POLL_SECONDS = 0.005


@dataclass
class ProbedTerminal:
    exam: ClientExam
    created: Exchange
    released: bool = False

    async def begin(self, verb: str) -> Exchange:
        self.released |= verb == "release"
        terminal_id = self.created.result["terminalId"].value
        return await self.exam.begin(f"terminal/{verb}", terminalId=terminal_id)

    async def call(self, verb: str) -> Exchange:
        return await self.exam.finish(await self.begin(verb))

    async def final_output(self) -> Exchange:
        served(await self.call("wait_for_exit"))
        return served(await self.call("output"))


@probe("terminal.create", "stated", "terminals", "Creating a terminal does not wait for its exit.")
async def create_at_once(exam: ClientExam) -> None:
    async with _running(exam) as (terminal, _):
        exam.long_commands_fail = "terminal/create is not answered while its command runs"
        await exam.finish(terminal.created)
        exam.long_commands_fail = None
        granted(terminal.created)


@probe("terminal.running", "stated", "terminals", "Output comes at once, with no exit status yet.")
async def output_while_running(exam: ClientExam) -> None:
    async with _started(exam) as (terminal, _):
        asked = served(await terminal.call("output"))
        require(not asked.result["exitStatus"], "the command was still running", asked.answer)


@probe("terminal.arguments", "stated", "terminals", "A command gets its arguments, in its cwd.")
async def arguments(exam: ClientExam) -> None:
    asked = await _cat(exam, "two words.txt", "found it")
    require("found it" in asked.result["output"].text, "`cat` missed its file", asked.answer)


@probe("terminal.env", "stated", "terminals", "A command gets its environment variables.")
async def environment(exam: ClientExam) -> None:
    env = [{"name": "ACP_CONFORM", "value": "it is set"}]
    async with _terminal(exam, "printenv", "ACP_CONFORM", env=env) as terminal:
        granted(await exam.decided(terminal.created))
        asked = await terminal.final_output()
    require("it is set" in asked.result["output"].text, "the variable was not set", asked.answer)


@probe("terminal.exit", "stated", "terminals", "Waiting and output both give the exit code.")
async def exit_code(exam: ClientExam) -> None:
    async with _terminal(exam, "sh", "-c", "exit 7") as terminal:
        granted(await exam.decided(terminal.created))
        waited = served(await terminal.call("wait_for_exit"))
        require(waited.result["exitCode"].value == 7, "expected exitCode 7", waited.answer)
        asked = served(await terminal.call("output"))
        require(asked.result["exitStatus.exitCode"].value == 7, "expected exitCode 7", asked.answer)


@probe("terminal.limit", "stated", "terminals", "Past its byte limit, output loses its start.")
async def byte_limit(exam: ClientExam) -> None:
    asked = await _cat(exam, "long.txt", "early " * 40 + "\nthe end", outputByteLimit=32)
    output = asked.result["output"].text
    require(len(output.encode()) <= 32, "the output is past the limit of 32", asked.answer)
    require(output.rstrip().endswith("the end"), "the output lacks its end", asked.answer)
    require(asked.result["truncated"], "truncated is not set", asked.answer)


@probe("terminal.boundary", "must", "terminals", "Output is cut between characters.")
async def character_boundary(exam: ClientExam) -> None:
    # Each takes three bytes, so the limit falls inside one.
    asked = await _cat(exam, "wide.txt", "✓" * 40, outputByteLimit=32)
    output = asked.result["output"].text
    if "✓" not in output or output.count("✓") == 40:
        raise Skip("the output was not cut")
    require("\ufffd" not in output, "a character was cut in two", asked.answer)


@probe("terminal.kill", "stated", "terminals", "A kill ends the command, and keeps the terminal.")
async def kill(exam: ClientExam) -> None:
    async with _started(exam) as (terminal, pipe):
        killed = served(await terminal.call("kill"))
        require(await _ends(exam, pipe), "the command lives", killed.request)
        await terminal.final_output()


@probe("terminal.release", "stated", "terminals", "A release ends a command that still runs.")
async def release_kills(exam: ClientExam) -> None:
    async with _started(exam) as (terminal, pipe):
        released = served(await terminal.call("release"))
        require(await _ends(exam, pipe), "the command lives", released.request)


@probe("terminal.released", "stated", "terminals", "A released terminal's id is invalid.")
async def release_invalidates(exam: ClientExam) -> None:
    async with _started(exam) as (terminal, _):
        served(await terminal.call("release"))
        asked = await terminal.call("output")
        require(asked.error, "a released terminal gave output", asked.answer)


@probe("cancel.request", "must", "cancellation", "A cancelled request gets a result or -32800.")
async def cancel_request(exam: ClientExam) -> None:
    async with _started(exam) as (terminal, pipe):
        waiting = await terminal.begin("wait_for_exit")
        await exam.tell("$/cancel_request", {"requestId": waiting.request["id"].value})
        # A client may ignore the cancel, so give it cause to answer anyway.
        await terminal.call("output")
        pipe.close()
        code = (await exam.finish(waiting)).error["code"]
        if code.value == ErrorCode.METHOD_NOT_FOUND:
            raise Skip("terminal/wait_for_exit is not served")
        expected = not waiting.error or code.value == ErrorCode.REQUEST_CANCELLED
        require(expected, f"it got error {code}", waiting.answer)


async def _allowed(exam: ClientExam) -> None:
    exam.needs("terminal")
    await exam.consent("execute", "Run cat, printenv and sh in a scratch folder", exam.scratch)


@asynccontextmanager
async def _terminal(
    exam: ClientExam, command: str, *args: str, **more: Any
) -> AsyncIterator[ProbedTerminal]:
    """A terminal that was asked for. It is released afterwards, whatever happens."""
    await _allowed(exam)
    params = {"command": command, "args": args, "cwd": str(exam.scratch), **more}
    terminal = ProbedTerminal(exam, await exam.begin("terminal/create", **params))
    try:
        yield terminal
    finally:
        if terminal.created.result and not terminal.released:
            with suppress(Broken, Skip):
                await terminal.call("release")


async def _cat(exam: ClientExam, name: str, text: str, **more: Any) -> Exchange:
    await _allowed(exam)
    (exam.scratch / name).write_text(text, encoding="utf-8")
    async with _terminal(exam, "cat", name, **more) as terminal:
        granted(await exam.decided(terminal.created))
        return await terminal.final_output()


@asynccontextmanager
async def _running(exam: ClientExam) -> AsyncIterator[tuple[ProbedTerminal, FileIO]]:
    """`cat` on a named pipe. It runs until we close our end, and that end breaks when it dies."""
    await _allowed(exam)
    if exam.long_commands_fail:
        raise Skip(exam.long_commands_fail)
    path = exam.scratch / f"pipe-{len(exam.wire.sent)}"
    os.mkfifo(path)
    ends: list[FileIO] = []

    def attached() -> bool:
        if not ends:
            with suppress(OSError):  # There is no reader yet.
                ends.append(FileIO(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "w"))
        return bool(ends or terminal.created.error or exam.conn.close_reason)

    async with _terminal(exam, "cat", str(path)) as terminal:
        with ExitStack() as cleanup:
            # A `cat` that starts after we gave up would wait on the pipe for good.
            cleanup.callback(path.unlink, missing_ok=True)
            created = terminal.created
            await _soon(lambda: attached() or bool(created.answer), exam.person_patience)
            if created.answer:
                await _soon(attached, exam.patience)
            if not ends:
                granted(created)
                exam.long_commands_fail = "a command was not seen to start"
                raise Skip(exam.long_commands_fail)
            yield terminal, cleanup.enter_context(ends[0])


@asynccontextmanager
async def _started(exam: ClientExam) -> AsyncIterator[tuple[ProbedTerminal, FileIO]]:
    async with _running(exam) as (terminal, pipe):
        granted(await exam.finish(terminal.created))
        yield terminal, pipe


async def _ends(exam: ClientExam, pipe: FileIO) -> bool:
    def is_broken() -> bool:
        try:
            pipe.write(b".")
        except BrokenPipeError:
            return True
        return False

    return await _soon(is_broken, exam.patience)


async def _soon(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll for what no frame announces."""
    with anyio.move_on_after(seconds):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS)
        return True
    return False
