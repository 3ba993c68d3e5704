"""An agent's process, as the byte stream that a connection runs on."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress

import anyio

from libacp.acpexec.tree import Folder, ProcessTree, describe_exit, open_pipes, start_tree
from libacp.errors import ConnectionClosed
from libacp.masking import mask_command, mask_text
from libacp.pipes import PipeReader, PipeStream
from libacp.tasks import background_tasks

STDERR_TAIL_BYTES = 8 * 1024

# How long an agent has to exit after its stdin ends: normally, and when something went wrong.
_EXIT_SECONDS = 3.0
_HURRIED_EXIT_SECONDS = 0.2
# How far apart the end of the output and the exit may be, and still count as one event.
_SETTLE_SECONDS = 0.7


class ProcessGone(ConnectionClosed):
    """The agent's output ended. `returncode` is negative for a signal, and `None` if it lives."""

    def __init__(
        self, command: Sequence[str], reason: str, returncode: int | None, stderr: str
    ) -> None:
        super().__init__(command, reason, returncode, stderr)
        self.command = tuple(command)
        self.reason = reason
        self.returncode = returncode
        self.stderr = stderr

    def __str__(self) -> str:
        tail = f"; its stderr ended with:\n{mask_text(self.stderr)}" if self.stderr else ""
        return f"`{mask_command(self.command)}` {self.reason}{tail}"


class AgentProcess(PipeStream):
    """Ending its input starts the shutdown: a wait, SIGTERM, then SIGKILL, for the whole tree."""

    _tree: ProcessTree

    def __init__(self, command: Sequence[str], stdin: int, stdout: int, stderr: int) -> None:
        super().__init__(stdout, stdin)
        self.command = tuple(command)
        self._stderr = PipeReader(stderr)
        self._tail = b""
        self.on_stderr: Callable[[bytes], None] | None = None
        """Is given what the agent writes to stderr, as it comes."""
        self._patience = anyio.CancelScope()
        self._stopped_reading = False
        self._outstayed = False

    @property
    def pid(self) -> int:
        """The id of the agent's own process."""
        return self._tree.pid

    @property
    def returncode(self) -> int | None:
        """Its exit status, negative for a signal. None while it runs."""
        return self._tree.returncode

    @property
    def stderr_tail(self) -> str:
        """The last that the agent wrote to stderr."""
        self._keep_tail(self._stderr.receive_nowait())
        return self._tail.decode(errors="replace").strip()

    async def receive(self, max_bytes: int = 65536) -> bytes:
        """Read from the agent's stdout. At its end, this raises `ProcessGone`."""
        try:
            return await self._reader.receive(max_bytes)
        except anyio.EndOfStream:
            pass
        with anyio.move_on_after(_SETTLE_SECONDS):
            await self._tree.wait()
        if self.returncode is None:
            reason = "closed its stdout but did not exit"
            # One that was asked to leave keeps its time to save its state.
            if self._write_fd >= 0:
                self._allow(0)
        elif self._stopped_reading and self._outstayed:
            reason = "closed its stdin but did not exit"
        else:
            reason = describe_exit(self.returncode)
        raise ProcessGone(self.command, reason, self.returncode, self.stderr_tail)

    def send_nowait(self, data: bytes | memoryview) -> int:
        """Write what fits into the agent's stdin now, and return how many bytes that was."""
        try:
            return super().send_nowait(data)
        except anyio.BrokenResourceError:
            self._stopped_reading = True
            self._allow(_SETTLE_SECONDS)
            raise

    async def send_eof(self, patience: float = _EXIT_SECONDS) -> None:
        """End the agent's input. It has `patience` seconds to exit before it is signalled."""
        self._end_input(patience)

    async def aclose(self) -> None:
        """End the agent's input, give it time to exit, and then end its process tree."""
        try:
            await self._let_exit()
        finally:
            await self._shut_down()

    def close(self) -> None:
        """Close our ends of its pipes, without waiting for it."""
        super().close()
        self._keep_tail(self._stderr.receive_nowait())
        self._stderr.close()

    def _end_input(self, patience: float) -> None:
        if self._write_fd >= 0:
            # Once the agent exits, a child with no marker is known only if it was seen before.
            self._tree._descendants.search()
            self._close_output()
        self._allow(patience)

    def _allow(self, seconds: float) -> None:
        self._patience.deadline = min(self._patience.deadline, anyio.current_time() + seconds)

    async def _let_exit(self) -> None:
        self._end_input(_EXIT_SECONDS)
        with anyio.CancelScope(deadline=self._patience.deadline):
            await self._tree.wait()

    async def _shut_down(self) -> None:
        self._end_input(_HURRIED_EXIT_SECONDS)
        # A cancellation has also ended the task that would tell us of the exit.
        with anyio.CancelScope(deadline=self._patience.deadline, shield=True):
            await self._tree._poll_until_exit()
        await self._tree.stop()

    async def _supervise(self) -> None:
        """Make sure that the output ends, whoever else holds it."""
        with self._patience:
            await self._tree.wait()
            # A filter behind the agent may still be passing on its last words.
            await anyio.sleep(_SETTLE_SECONDS / 2)
        self._outstayed = self._tree._poll() is None
        await self._tree.stop()
        self._reader.stop_waiting()

    async def _drain_stderr(self) -> None:
        with suppress(anyio.ClosedResourceError):
            async for data in self._stderr:
                self._keep_tail(data)

    def _keep_tail(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-STDERR_TAIL_BYTES:]
        if data and self.on_stderr:
            self.on_stderr(data)


@asynccontextmanager
async def spawn(
    command: Sequence[str],
    *,
    cwd: Folder | None = None,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[AgentProcess]:
    """Start an agent, or raise `SpawnFailed`. `env` replaces our environment, if it is given.

    `pass_fds` are descriptors for it to inherit, as in `subprocess`.
    """
    with ExitStack() as cleanup:
        stdin, stdout, stderr = open_pipes(command, 3)
        process = AgentProcess(command, stdin[1], stdout[0], stderr[0])
        cleanup.callback(process.close)
        async with (
            start_tree(
                command, cwd, env, (stdin[0], stdout[1], stderr[1]), pass_fds
            ) as process._tree,
            background_tasks() as tasks,
        ):
            tasks.start_soon(process._drain_stderr)
            tasks.start_soon(process._supervise)
            try:
                yield process
                await process._let_exit()
            finally:
                await process._shut_down()


def processes_of(running: object) -> list[int]:
    """The ids of an agent's or a command's process, and of all that it has started.

    Anything else, such as a stream to another machine, has none.
    """
    tree = running._tree if isinstance(running, AgentProcess) else running
    return tree._members() if isinstance(tree, ProcessTree) else []
