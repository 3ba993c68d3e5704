"""A session's files and commands. They go through the client if it offers that.

An editor can then supply unsaved text, and show the changes and the terminals.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agenthost import HostError
from agenthost.harness import Folders, read_text, write_text
from contenoxcli.chains.acp.session import ChainSession
from contenoxcli.chains.errors import TaskFailed
from contenoxcli.chains.interface import MAX_OUTPUT_BYTES, Action, TaskOutput
from libacp import AcpError, RpcError, acpexec
from libacp import schema as s
from libacp.toolkit import describe_exit

# Short, so that a cancel is answered within a second even by a command that ignores SIGTERM.
_GRACE_SECONDS = 0.3


class SessionWorkspace:
    def __init__(self, session: ChainSession) -> None:
        self._session = session
        self._client = session.client
        self._folders = Folders(session.summary.cwd, *session.summary.additional_directories)
        self.cwd = self._folders.cwd

    def locate(self, path: str) -> Path:
        with _as_failure():
            return self._folders.confine(path)

    async def read(self, path: Path) -> str | None:
        with _as_failure():
            try:
                if not self._client.capabilities.fs.read_text_file:
                    return read_text(path)
                request = s.ReadTextFileRequest(session_id=self._session.id, path=str(path))
                return (await self._client.read_text_file(request)).content
            except (FileNotFoundError, RpcError):
                # Clients use different error codes for a missing file, so check the disk.
                if path.exists():
                    raise
                return None

    async def write(self, path: Path, text: str) -> None:
        with _as_failure():
            if not self._client.capabilities.fs.write_text_file:
                write_text(path, text)
                return
            await self._client.write_text_file(
                s.WriteTextFileRequest(session_id=self._session.id, path=str(path), content=text)
            )

    async def run_program(self, argv: Sequence[str], output: TaskOutput) -> None:
        with _as_failure():
            async with acpexec.supervise(argv, cwd=self.cwd) as (tree, printed):
                try:
                    async for piece in printed:
                        output.add(piece)
                    code = await tree.wait()
                finally:
                    await tree.stop(_GRACE_SECONDS)
        if code:
            raise TaskFailed(f"the command {describe_exit(code)}")

    async def run_shell(self, line: str, action: Action, output: TaskOutput) -> None:
        if not self._client.capabilities.terminal:
            await self.run_program(["sh", "-c", line], output)
            return
        with _as_failure():
            ended = await self._run_in_terminal(line, action, output)
        if ended.signal:
            raise TaskFailed(f"the command was killed by {ended.signal}")
        if ended.exit_code:
            raise TaskFailed(f"the command {describe_exit(ended.exit_code)}")

    async def _run_in_terminal(
        self, line: str, action: Action, output: TaskOutput
    ) -> s.WaitForTerminalExitResponse:
        client, session = self._client, self._session
        request = s.CreateTerminalRequest(
            session_id=session.id,
            command="sh",
            args=["-c", line],
            cwd=str(self.cwd),
            output_byte_limit=MAX_OUTPUT_BYTES,
        )
        terminal = await session.terminals.create(request)
        ids: dict[str, Any] = {"session_id": session.id, "terminal_id": terminal}
        try:
            shown: list[s.ToolCallContent] = [s.Terminal(terminal_id=terminal)]
            await session.send(s.ToolCallProgress(tool_call_id=action.id, content=shown))
            ended = await client.wait_for_terminal_exit(s.WaitForTerminalExitRequest(**ids))
            output.add((await client.terminal_output(s.TerminalOutputRequest(**ids))).output)
            return ended
        finally:
            await session.terminals.release(terminal)


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except (HostError, AcpError, OSError) as error:
        raise TaskFailed(str(error)) from error
