"""One session's file and terminal calls: confined to its folders, then judged, then done."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import anyio.to_thread
from anyio.abc import TaskGroup

from agenthost.errors import FileRefused, OutsideFolders
from agenthost.harness.actions import terminal_action
from agenthost.harness.files import Folders, read_text, write_text
from agenthost.harness.permissions import CANCELLED, Permissions
from agenthost.harness.terminals import SandboxedTerminals, Terminals
from agenthost.launch.command import inherited_env
from agenthost.policy import Action
from libacp import RpcError
from libacp import schema as s

if TYPE_CHECKING:
    from agenthost.launch.sandbox import Jail


class Workspace:
    """`question` wraps each wait for a decision, and may cut it short."""

    def __init__(
        self,
        folders: Folders,
        permissions: Permissions,
        tasks: TaskGroup,
        jail: "Jail | None" = None,
        question: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._folders = folders
        self._jail = jail
        self._question = question
        self.permissions = permissions
        self.terminals = SandboxedTerminals(tasks) if jail else Terminals(tasks)

    async def admit_read(self, request: s.ReadTextFileRequest) -> Path:
        with _file_errors(request.path):
            path = self._confine("Read", "read", request.path)
            if self._jail and not self._jail.may_read(path):
                raise self._barred(f"Read {path}", "read", f"the sandbox hides {path}")
            await self._permit(f"Read {path}", Action("read", (self._named(request.path),)))
        return path

    async def admit_write(self, request: s.WriteTextFileRequest) -> Path:
        with _file_errors(request.path):
            path = self._confine("Write", "edit", request.path)
            action = Action("edit", (self._named(request.path),))
            await self._permit(f"Write {path}", action, lambda: [_diff(path, request.content)])
            if self._jail and not self._jail.may_write(path):
                raise self._barred(f"Write {path}", "edit", f"{path} is read-only in the sandbox")
        return path

    async def admit_terminal(self, request: s.CreateTerminalRequest) -> tuple[list[str], Path]:
        with _file_errors(request.cwd or "."):
            cwd = self._confine("Run a command in", "execute", request.cwd or ".")
        action = terminal_action(request, cwd)
        if isinstance(action.command, str):
            title, argv = action.command, ["/bin/sh", "-c", action.command]
        else:
            argv = list(action.command or ())
            title = shlex.join(argv)
        await self._permit(f"Run {title}", action)
        return argv, cwd

    async def read(self, request: s.ReadTextFileRequest) -> s.ReadTextFileResponse:
        path = await self.admit_read(request)
        with _file_errors(request.path):
            text = await anyio.to_thread.run_sync(read_text, path, request.line, request.limit)
        return s.ReadTextFileResponse(content=text)

    async def write(self, request: s.WriteTextFileRequest) -> s.WriteTextFileResponse:
        path = await self.admit_write(request)
        with _file_errors(request.path):
            await anyio.to_thread.run_sync(write_text, path, request.content)
        return s.WriteTextFileResponse()

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        argv, cwd = await self.admit_terminal(request)
        chosen = {variable.name: variable.value for variable in request.env}
        env = inherited_env() | (self._jail.env if self._jail else chosen)
        if self._jail:
            argv = self._jail.wrap([*SandboxedTerminals.GREETER, *argv], cwd, chosen)
        terminal_id = await self.terminals.create(argv, cwd, env, request.output_byte_limit)
        return s.CreateTerminalResponse(terminal_id=terminal_id)

    def _confine(self, verb: str, kind: str, path: str) -> Path:
        try:
            return self._folders.confine(path)
        except OutsideFolders as error:
            above = (error.path, *error.path.parents) if error.path else ()
            folder = next(filter(os.path.isdir, above), None)
            self.permissions.note_barred(f"{verb} {path:.4096}", kind, str(error), folder)
            raise

    def _barred(self, title: str, kind: str, reason: str) -> RpcError:
        self.permissions.note_barred(title, kind, reason)
        return _denied(reason)

    def _named(self, path: str) -> Path:
        """A rule may be about a symlink's name as well as its target."""
        return self._folders.cwd / path

    async def _permit(
        self, title: str, action: Action, diffs: Callable[[], list[s.Diff]] = list
    ) -> None:
        refusal: str | None = CANCELLED
        with self._question():
            refusal = await self.permissions.refusal(title, action, diffs)
        if refusal is not None:
            raise _denied(refusal)


def _denied(reason: str) -> RpcError:
    return RpcError(s.ErrorCode.INTERNAL_ERROR, f"Permission denied: {reason}")


def _diff(path: Path, content: str) -> s.Diff:
    try:
        return s.Diff(path=str(path), old_text=read_text(path), new_text=content)
    except (OSError, FileRefused):
        return s.Diff(path=str(path), new_text=content)


@contextmanager
def _file_errors(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise RpcError(
            s.ErrorCode.RESOURCE_NOT_FOUND, "Resource not found", {"uri": path}
        ) from error
    except OutsideFolders as error:
        raise RpcError(s.ErrorCode.INVALID_PARAMS, f"Permission denied: {error}") from error
    except (FileRefused, OSError) as error:
        raise RpcError(s.ErrorCode.INTERNAL_ERROR, str(error)) from error
