"""The commands that a session runs for its agent."""

from __future__ import annotations

import codecs
import signal
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from itertools import count
from typing import Protocol

import anyio
from anyio.abc import ByteReceiveStream, TaskGroup, TaskStatus

from agenthost.local.folders import PathLike
from libacp import RpcError, acpexec
from libacp import schema as s
from libacp.toolkit import processes_of

DEFAULT_OUTPUT_BYTES = 1024 * 1024
MAX_OUTPUT_BYTES = 8 * 1024 * 1024
MAX_TERMINALS = 128


class _Running(Protocol):
    returncode: int | None

    async def wait(self) -> int: ...
    async def stop(self) -> None: ...


Supervising = AbstractAsyncContextManager[tuple[_Running, ByteReceiveStream]]


class Terminal:
    """A command that was started by `Terminals.create`, and the last part of its output."""

    def __init__(self, limit: int | None) -> None:
        self._limit = DEFAULT_OUTPUT_BYTES if limit is None else min(limit, MAX_OUTPUT_BYTES)
        self._output = bytearray()
        self._truncated = False
        self._returncode: int | None = None
        self._exited = anyio.Event()
        self._lifetime = anyio.CancelScope()
        self._gone = anyio.Event()

    async def _run(self, supervising: Supervising, *, task_status: TaskStatus[None]) -> None:
        tree = None
        try:
            with self._lifetime:
                async with supervising as (tree, output):
                    self._tree = tree
                    task_status.started()
                    async for data in output:
                        self._keep(data)
                    self._returncode = await tree.wait()
                    self._exited.set()
                    # What it left in the background may run, and write, until the release.
                    async for data in output:
                        self._keep(data)
                    await anyio.sleep_forever()
        finally:
            self._returncode = tree.returncode if tree else None
            self._exited.set()
            self._gone.set()

    def output(self) -> s.TerminalOutputResponse:
        """Its stdout and stderr so far, and its exit status once it has one."""
        text, truncated = self._text()
        if not self._exited.is_set():
            return s.TerminalOutputResponse(output=text, truncated=truncated)
        exit_code, name = self._status()
        status = s.TerminalExitStatus(exit_code=exit_code, signal=name)
        return s.TerminalOutputResponse(output=text, truncated=truncated, exit_status=status)

    async def wait(self) -> s.WaitForTerminalExitResponse:
        """Wait for the command to exit. What it left in the background runs on."""
        await self._exited.wait()
        exit_code, name = self._status()
        return s.WaitForTerminalExitResponse(exit_code=exit_code, signal=name)

    async def kill(self) -> None:
        """End the command and all that it started. Its output can still be read."""
        await self._tree.stop()
        await self._exited.wait()

    async def _release(self) -> None:
        self._lifetime.cancel()
        await self._gone.wait()

    def _keep(self, data: bytes) -> None:
        self._output += data
        if (excess := len(self._output) - self._limit) > 0:
            self._truncated = True
            del self._output[:excess]

    def _text(self) -> tuple[str, bool]:
        """ACP spec, "Terminals": output is cut between characters, and stays within the limit."""
        data = bytes(self._output)
        if self._truncated:
            data = data[:3].lstrip(bytes(range(0x80, 0xC0))) + data[3:]
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data, final=self._exited.is_set())
        # A replacement character is longer than the byte that it stands for.
        if (excess := len(encoded := text.encode()) - self._limit) > 0:
            return encoded[excess:].decode(errors="ignore"), True
        return text, self._truncated

    def _status(self) -> tuple[int | None, str | None]:
        code = self._returncode
        if code is None or code >= 0:
            return code, None
        return None, next((sig.name for sig in signal.Signals if sig == -code), str(-code))


class Terminals:
    """The terminals of one session, by id, for serving ACP's `terminal/*` methods.

    They run in the task group `tasks`. When that is cancelled, each command is ended along with
    every process that it started.
    """

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._open: dict[str, Terminal] = {}
        self._numbers = count(1)

    async def create(
        self, argv: Sequence[str], cwd: PathLike, env: Mapping[str, str], limit: int | None = None
    ) -> str:
        """Start a command, and return the id of its terminal.

        `limit` is how many bytes of output to keep: 1 MiB by default, and at most 8 MiB. If the
        command cannot start, this raises an `RpcError` that can be sent to the agent as it is.
        """
        if len(self._open) >= MAX_TERMINALS:
            problem = f"Past the limit of {MAX_TERMINALS} open terminals; release some"
            raise RpcError(s.ErrorCode.INTERNAL_ERROR, problem)
        terminal_id = f"terminal-{next(self._numbers)}"
        terminal = self._open[terminal_id] = Terminal(limit)
        try:
            await self._tasks.start(terminal._run, self._supervise(argv, cwd, env))
        except BaseException as error:
            del self._open[terminal_id]
            terminal._lifetime.cancel()
            if isinstance(error, acpexec.SpawnFailed):
                raise RpcError(s.ErrorCode.INTERNAL_ERROR, str(error)) from error
            raise
        return terminal_id

    def _supervise(self, argv: Sequence[str], cwd: PathLike, env: Mapping[str, str]) -> Supervising:
        return acpexec.supervise(argv, cwd=cwd, env=env)

    def get(self, terminal_id: str) -> Terminal:
        """The open terminal with this id. Raises an `RpcError` for the agent if there is none."""
        if terminal_id not in self._open:
            raise RpcError(s.ErrorCode.RESOURCE_NOT_FOUND, f"No terminal has the id {terminal_id}")
        return self._open[terminal_id]

    def processes(self) -> list[int]:
        """The ids of the open terminals' processes. Those in a sandbox count as the agent's."""
        trees = (getattr(terminal, "_tree", None) for terminal in self._open.values())
        return [pid for tree in trees for pid in processes_of(tree)]

    async def release(self, terminal_id: str) -> None:
        """End a terminal's processes, and forget it."""
        terminal = self.get(terminal_id)
        del self._open[terminal_id]
        await terminal._release()

    async def release_all(self) -> None:
        """Release every open terminal."""
        while self._open:
            await self._open.popitem()[1]._release()
