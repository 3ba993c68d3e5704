"""Starts commands in a running sandbox, by asking the helper that `inside.py` left there."""

import json
import os
import signal
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import ByteReceiveStream, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from agenthost.local.folders import PathLike
from libacp import background_tasks
from libacp.acpexec import SpawnFailed
from libacp.toolkit import CommandOutput, mark

_STOP_SECONDS = 3.0
_LONGEST_ANSWER = 64 * 1024
# The helper shares the sandbox with the agent, which could kill it or corrupt its answers.
_BROKEN = (
    *(OSError, ValueError, TypeError, anyio.BrokenResourceError),
    *(anyio.ClosedResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound),
)


class InsideCommand:
    """A command in the sandbox. It can be awaited and stopped like acpexec's `ProcessTree`."""

    def __init__(self, talk: UNIXSocketStream) -> None:
        self.returncode: int | None = None
        self._talk, self._answers = talk, BufferedByteReceiveStream(talk)
        self._exited, self._gone = anyio.Event(), anyio.Event()

    async def wait(self) -> int:
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    async def stop(self) -> None:
        with anyio.move_on_after(_STOP_SECONDS, shield=True), suppress(*_BROKEN):
            await self._talk.send_eof()
            await self._gone.wait()

    async def answer(self) -> object:
        return json.loads(await self._answers.receive_until(b"\n", _LONGEST_ANSWER))

    async def follow(self, output: CommandOutput) -> None:
        """Wait for the exit status, and then until the command's whole process tree has ended."""
        # Shielded, since `stop` waits for this while the terminal's own task is being cancelled.
        with anyio.CancelScope(shield=True):
            status: object = None
            with suppress(*_BROKEN):
                status = await self.answer()
            self.returncode = status if type(status) is int else -signal.SIGKILL
            self._exited.set()
            output.until_exit.stop_waiting()
            with suppress(*_BROKEN):
                await self.answer()
            self._gone.set()


class InsideCommands:
    """Our connection to the helper in one sandbox."""

    def __init__(self, helper: UNIXSocketStream) -> None:
        self._helper, self._sending = helper, anyio.Lock()

    @asynccontextmanager
    async def supervise(
        self, argv: Sequence[str], cwd: PathLike, env: Mapping[str, str]
    ) -> AsyncIterator[tuple[InsideCommand, ByteReceiveStream]]:
        """Run a command in the sandbox until the block ends, like `acpexec.supervise`."""
        try:
            (ours, theirs), (read_end, write_end) = socket.socketpair(), os.pipe()
        except OSError as error:
            raise SpawnFailed(argv, f"{error.strerror}; raise `ulimit -n`") from error
        async with (
            CommandOutput(read_end) as output,
            background_tasks() as tasks,
            await UNIXSocketStream.from_socket(ours) as talk,
        ):
            command, (marked, token) = InsideCommand(talk), mark(env)
            try:
                with theirs, os.fdopen(write_end, "wb") as pipe:
                    async with self._sending:
                        await self._helper.send_fds(b".", [theirs.fileno(), pipe.fileno()])
                await talk.send(json.dumps([token, argv, os.fspath(cwd), marked]).encode() + b"\n")
                problem = await command.answer()
            except _BROKEN:
                problem = "the process that starts commands in the sandbox has been ended"
            if problem:
                raise SpawnFailed(argv, str(problem))
            tasks.start_soon(command.follow, output)
            try:
                yield command, output
            finally:
                await command.stop()
