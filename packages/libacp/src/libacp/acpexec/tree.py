"""A process and all that it starts, tied to an `async with` block."""

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from itertools import chain
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream

from libacp.acpexec.descendants import Descendants, mark, stamping
from libacp.acpexec.lifeline import lifeline
from libacp.acpexec.pausing import pausable
from libacp.errors import AcpError
from libacp.masking import mask_command
from libacp.pipes import PipeReader
from libacp.tasks import background_tasks

TERM_SECONDS = 0.5
_KILL_SECONDS = 2.0
_POLL_SECONDS = 0.005

Folder = str | os.PathLike[str]


class SpawnFailed(AcpError):
    """A command could not be started. `reason` says why, and what to do."""

    def __init__(self, command: Sequence[str], reason: str) -> None:
        super().__init__(command, reason)
        self.command = tuple(command)
        self.reason = reason

    def __str__(self) -> str:
        return f"cannot start `{mask_command(self.command)}`: {self.reason}"


def describe_exit(returncode: int) -> str:
    """An exit status in words. A negative one is a signal, as in `subprocess`."""
    if returncode >= 0:
        return f"exited with status {returncode}"
    try:
        return f"was killed by {signal.Signals(-returncode).name}"
    except ValueError:
        return f"was killed by signal {-returncode}"


class ProcessTree:
    """A running command, in a session of its own."""

    def __init__(self, process: "subprocess.Popen[bytes]", token: str) -> None:
        self._process = process
        self._descendants = Descendants(process.pid, token)
        self._exited = anyio.Event()
        self._stopped = False
        self.pid = process.pid
        self.returncode: int | None = None

    async def wait(self) -> int:
        """Wait for the command itself to exit. What it started may live on."""
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    async def stop(self, grace: float = TERM_SECONDS) -> None:
        """End the whole tree: SIGTERM, and after `grace` seconds SIGKILL."""
        try:
            with anyio.CancelScope(shield=True):
                if not self._stopped and self._signal(signal.SIGTERM):
                    await self._wait_for_all(grace)
                    # What a member starts as it is killed shows in the next search.
                    with anyio.move_on_after(_KILL_SECONDS):
                        while not self._stopped and self._signal(signal.SIGKILL):
                            await self._wait_for_all(_KILL_SECONDS)
        except BaseException:
            # asyncio's own cancellation passes through a shield.
            if not self._stopped:
                self._signal(signal.SIGKILL)
            raise
        finally:
            self._reap()

    def _members(self) -> list[int]:
        """The ids of the command and of all that it has started, as far as they still run."""
        return self._descendants.search()

    def _signal(self, number: int) -> bool:
        """Signal each member once, and tell whether there was one."""
        members = self._descendants.search()
        for pid in members:
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(pid) != self.pid:
                    os.kill(pid, number)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
        return bool(members) or self._poll() is None

    async def _wait_for_all(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await anyio.sleep(_POLL_SECONDS)
            while self._poll() is None or self._descendants.any_alive():  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)

    def _poll(self) -> int | None:
        """The exit status. The process is left unreaped, so that its id stays ours to signal."""
        if self.returncode is None:
            try:
                if ended := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    sign = 1 if ended.si_code == os.CLD_EXITED else -1
                    self.returncode = sign * ended.si_status
            except (AttributeError, ChildProcessError):
                # The system has no waitid, or reaped the process because SIGCHLD is ignored.
                self.returncode = self._process.poll()
            if self.returncode is not None:
                self._exited.set()
        return self.returncode

    def _reap(self) -> None:
        if not self._stopped:
            self._stopped = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self.returncode = self._process.wait(_KILL_SECONDS)
                self._exited.set()

    async def _watch(self) -> None:
        # Only Linux can wake us at the exit.
        with suppress(AttributeError, OSError):
            pidfd = os.pidfd_open(self.pid)
            try:
                await anyio.wait_readable(pidfd)
            finally:
                os.close(pidfd)
        await self._poll_until_exit()

    async def _poll_until_exit(self) -> None:
        while self._poll() is None:  # noqa: ASYNC110
            await anyio.sleep(4 * _POLL_SECONDS)


def open_pipes(command: Sequence[str], count: int) -> list[tuple[int, int]]:
    """All the pipes that a command needs, or none of them and `SpawnFailed`."""
    pipes: list[tuple[int, int]] = []
    try:
        while len(pipes) < count:
            pipes.append(os.pipe())
    except OSError as error:
        for fd in chain(*pipes):
            os.close(fd)
        raise SpawnFailed(command, f"{error.strerror}; raise `ulimit -n`") from error
    return pipes


@asynccontextmanager
async def start_tree(
    command: Sequence[str],
    cwd: Folder | None,
    env: Mapping[str, str] | None,
    stdio: tuple[int, int, int],
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[ProcessTree]:
    """Start a command on the given descriptors, which are closed in this process."""
    marked, token = mark(os.environ if env is None else env)
    with ExitStack() as stack:
        try:
            line = stack.enter_context(lifeline("tree", token))
            # Not in a worker thread: a sandbox dies with the thread that started it.
            with stamping(token):
                process = subprocess.Popen(  # noqa: ASYNC220
                    command,
                    cwd=cwd,
                    env=marked,
                    stdin=stdio[0],
                    stdout=stdio[1],
                    stderr=stdio[2],
                    pass_fds=pass_fds,
                    start_new_session=True,
                )
        except (OSError, ValueError, IndexError) as error:
            raise SpawnFailed(command, _explain(error, command, cwd, marked)) from error
        finally:
            for fd in set(stdio) - {subprocess.DEVNULL}:
                os.close(fd)
        line.tell(process.pid)
        tree = ProcessTree(process, token)
        stack.enter_context(pausable(tree._descendants))
        async with background_tasks() as tasks:
            tasks.start_soon(tree._watch)
            try:
                yield tree
            finally:
                await tree.stop()
                if tree._descendants.blind:
                    line.cut()  # The undertaker has descriptors of its own to search with.


class CommandOutput(ByteReceiveStream):
    """A pipe's content up to the command's exit and then, if it is read on, up to its real end."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._reader = self.until_exit = PipeReader(fd)
        self._ended_once = False

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if self._ended_once and self._reader is self.until_exit:
            with suppress(OSError):  # With no descriptor to spare, the first end is the last.
                self._reader = PipeReader(os.dup(self._fd))
        try:
            return await self._reader.receive(max_bytes)
        except anyio.EndOfStream:
            self._ended_once = True
            raise

    async def aclose(self) -> None:
        self._fd = -1
        self.until_exit.close()
        self._reader.close()


@asynccontextmanager
async def supervise(
    command: Sequence[str], *, cwd: Folder | None = None, env: Mapping[str, str] | None = None
) -> AsyncIterator[tuple[ProcessTree, ByteReceiveStream]]:
    """Run any command with no stdin. Gives its tree, and its stdout and stderr as one stream.

    The stream ends when the command has exited and all that it wrote is read. Read on, and it
    gives what the processes that the command left behind write, until they too are done.
    """
    [(read_fd, write_fd)] = open_pipes(command, 1)
    stdio = (subprocess.DEVNULL, write_fd, write_fd)
    async with (
        CommandOutput(read_fd) as output,
        start_tree(command, cwd, env, stdio) as tree,
        background_tasks() as tasks,
    ):

        async def end_output() -> None:
            await tree.wait()
            output.until_exit.stop_waiting()

        tasks.start_soon(end_output)
        yield tree, output


def _explain(
    error: Exception, command: Sequence[str], cwd: Folder | None, env: Mapping[str, str]
) -> str:
    if not command:
        return "the command is empty"
    if cwd is not None and not Path(cwd).is_dir():
        return f"its working folder {cwd} does not exist; create it, or name another"
    if cwd is not None and not os.access(cwd, os.X_OK):
        return f"its working folder {cwd} may not be entered; name another"
    program = command[0]
    located = str(Path(cwd or ".", program).absolute()) if os.sep in program else program
    match getattr(error, "errno", None):
        case errno.ENOENT if shutil.which(located, path=env.get("PATH")):
            return f"the interpreter that {program} names in its first line was not found"
        case errno.ENOENT:
            return _not_found(program)
        case errno.EACCES:
            return _not_executable(program)
        case errno.EMFILE:
            return f"{os.strerror(errno.EMFILE)}; raise `ulimit -n`"
        case errno.ENOEXEC:
            return f"{program} is not executable on this machine; a script needs a #! line"
    return str(error)


def require_startable(command: Sequence[str], cwd: Path) -> None:
    """Raise `SpawnFailed` for a program that a wrapper, such as a sandbox, would fail to start.

    The wrapper's own error would be less precise. A bare name counts as not found on PATH.
    """
    program = cwd / command[0]
    if os.sep not in command[0] or not os.path.exists(program):  # noqa: PTH110
        raise SpawnFailed(command, _not_found(command[0]))
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise SpawnFailed(command, _not_executable(command[0]))


def _not_found(program: str) -> str:
    where = "" if os.sep in program else " on PATH"
    return f"{program} was not found{where}; install it, or correct the command"


def _not_executable(program: str) -> str:
    return f"{program} is not executable; check that it is a file, and `chmod +x` it"
