"""The tools that a model may call. A class's docstring is what the model is told about it."""

import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition

from contenoxcli.chains.errors import TaskFailed, suggest
from contenoxcli.chains.interface import Action, ChainIO, Edit, McpTool, TaskOutput, Workspace
from contenoxcli.chains.spec import ToolName

MAX_RESULT_CHARACTERS = 50_000

# What the user is shown and asked about, and the function that does it once approved.
Proposal = tuple[Action, Callable[[], Awaitable[str]]]


class _Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @abstractmethod
    async def propose(self, workspace: Workspace) -> Proposal: ...


class ReadFile(_Tool):
    """Read a text file, from a 1-based line onwards."""

    path: str
    line: int = Field(default=1, ge=1)
    limit: int = Field(default=2000, ge=1, description="The most lines to read.")

    async def propose(self, workspace: Workspace) -> Proposal:
        path = workspace.locate(self.path)

        async def read() -> str:
            text = await workspace.read(path)
            if text is None:
                raise TaskFailed(f"{self.path} does not exist")
            *lines, rest = text.split("\n", self.line - 1 + self.limit)
            if len(lines) < self.line - 1 + self.limit or not rest:
                return "\n".join([*lines, rest][self.line - 1 :])
            return "\n".join([*lines[self.line - 1 :], f"[continues at line {len(lines) + 1}]"])

        return Action(f"Read {self.path}", "read", self.model_dump(), path), read


class ListFiles(_Tool):
    """List the files and folders in a folder."""

    path: str = "."

    async def propose(self, workspace: Workspace) -> Proposal:
        path = workspace.locate(self.path)

        async def list_() -> str:
            names = sorted(entry.name + "/" * entry.is_dir() for entry in path.iterdir())
            return "\n".join(names).encode(errors="replace").decode()

        return Action(f"List {self.path}", "search", self.model_dump(), path), list_


class WriteFile(_Tool):
    """Create a text file, or replace all of its content."""

    path: str
    content: str

    async def propose(self, workspace: Workspace) -> Proposal:
        old = await workspace.read(workspace.locate(self.path))
        return _propose_edit(workspace, self.path, Edit(old, self.content))


class EditFile(_Tool):
    """Replace old_text, which must occur exactly once in the file, with new_text."""

    path: str
    old_text: str = Field(min_length=1)
    new_text: str

    async def propose(self, workspace: Workspace) -> Proposal:
        text = await workspace.read(workspace.locate(self.path))
        if text is None:
            raise TaskFailed(f"{self.path} does not exist")
        old, new = self.old_text, self.new_text
        if text.count("\r\n") == text.count("\n") > 0:
            old, new = (re.sub(r"\r?\n", "\r\n", piece) for piece in (old, new))
        if (count := text.count(old)) != 1:
            raise TaskFailed(f"old_text occurs {count} times in {self.path}, not once")
        return _propose_edit(workspace, self.path, Edit(text, text.replace(old, new)))


def _propose_edit(workspace: Workspace, name: str, edit: Edit) -> Proposal:
    path = workspace.locate(name)

    async def write() -> str:
        if await workspace.read(path) != edit.old:
            raise TaskFailed(f"{name} changed while the user was being asked; read it again")
        await workspace.write(path, edit.new)
        return f"Wrote {name}."

    return Action(f"Write {name}", "edit", {"path": str(path)}, path, edit), write


class RunCommand(_Tool):
    """Run a shell command in the working folder, with no input, and return its output."""

    command: str = Field(min_length=1)

    async def propose(self, workspace: Workspace) -> Proposal:
        action = Action(self.command, "execute", self.model_dump())

        async def run() -> str:
            output, tail = TaskOutput(), slice(-MAX_RESULT_CHARACTERS // 2, None)
            try:
                await workspace.run_shell(self.command, action, output)
            except TaskFailed as failure:
                raise TaskFailed(f"{failure}\n{str(output)[tail]}") from failure
            return str(output)[tail]

        return action, run


_BUILT_IN: Mapping[str, type[_Tool]] = {
    "read_file": ReadFile,
    "list_files": ListFiles,
    "write_file": WriteFile,
    "edit_file": EditFile,
    "run_command": RunCommand,
}


class Toolbox:
    """The tools of one task. Whatever goes wrong in a call is told to the model as its result."""

    def __init__(
        self, names: Sequence[ToolName], mcp_tools: Sequence[McpTool], io: ChainIO
    ) -> None:
        self._io = io
        self._built_in = {name: tool for name, tool in _BUILT_IN.items() if name in names}
        self._mcp: dict[str, McpTool] = {}
        for tool in mcp_tools:
            # Providers allow only these characters in a tool's name, and at most 64. Cutting at 58
            # leaves room for the suffix that makes a name unique.
            name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{tool.server}__{tool.name}")[-58:]
            self._mcp[f"{name}_{len(self._mcp)}" if name in self._mcp else name] = tool
        self.definitions = [
            _define(name, tool.__doc__, tool.model_json_schema())
            for name, tool in self._built_in.items()
        ] + [_define(name, tool.description, tool.parameters) for name, tool in self._mcp.items()]

    @classmethod
    async def open(cls, names: Sequence[ToolName], io: ChainIO) -> Self:
        return cls(names, await io.mcp_tools() if "mcp" in names else (), io)

    async def call(self, call: ToolCallPart) -> str:
        try:
            arguments = call.args_as_dict(raise_if_invalid=True)
            action, work = await self._propose(call.tool_name, arguments)
        except (TaskFailed, ValueError, AssertionError) as error:
            action = Action(call.tool_name, "think")
            await self._io.begin(action)
            return await self._fail(action, error)
        if not await self._io.begin(action):
            return "The user denied this."
        try:
            result = _clip(await work())
        except (TaskFailed, OSError) as error:
            return await self._fail(action, error)
        await self._io.finish(action, result)
        return result or "(empty)"

    async def _propose(self, name: str, arguments: dict[str, Any]) -> Proposal:
        if name in self._built_in:
            tool = self._built_in[name].model_validate(arguments)
            return await tool.propose(self._io.workspace)
        if remote := self._mcp.get(name):
            action = Action(f"{remote.server}: {remote.name}", "other", arguments)
            return action, partial(remote.call, arguments)
        raise TaskFailed(f"no tool is called {name!r}; {suggest(name, self._built_in | self._mcp)}")

    async def _fail(self, action: Action, error: Exception) -> str:
        reason = _clip(str(error))
        await self._io.finish(action, reason, failed=True)
        return f"Error: {reason}"


def _define(name: str, description: str | None, parameters: dict[str, Any]) -> ToolDefinition:
    return ToolDefinition(name=name, description=description, parameters_json_schema=parameters)


def _clip(text: str) -> str:
    extra = len(text) - MAX_RESULT_CHARACTERS
    return text if extra <= 0 else f"{text[:MAX_RESULT_CHARACTERS]}\n[{extra:,} more characters]"
