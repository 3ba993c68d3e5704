"""The interfaces through which the engine does all I/O. `chains.acp` implements them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol
from uuid import uuid4

MAX_OUTPUT_BYTES = 1024 * 1024

Progress = Literal["pending", "in_progress", "completed"]


@dataclass(frozen=True)
class Attachment:
    """An image or other binary part of the user's prompt."""

    media_type: str
    base64: str


@dataclass(frozen=True)
class Prompt:
    text: str
    attachments: Sequence[Attachment] = ()


@dataclass(frozen=True)
class Edit:
    old: str | None
    new: str


@dataclass(frozen=True)
class Action:
    """A step or a tool call, as the user sees it."""

    title: str
    kind: Literal["think", "read", "search", "edit", "execute", "other"]
    arguments: Mapping[str, Any] | None = None
    path: Path | None = None
    edit: Edit | None = None
    id: str = field(default_factory=lambda: uuid4().hex)

    @property
    def needs_permission(self) -> bool:
        return self.kind in ("edit", "execute", "other")


class TaskOutput:
    """The last `MAX_OUTPUT_BYTES` of a task's output, which remain if it fails or times out."""

    def __init__(self) -> None:
        self._tail = bytearray()

    def add(self, piece: bytes | str) -> None:
        self._tail += piece.encode(errors="replace") if isinstance(piece, str) else piece
        del self._tail[:-MAX_OUTPUT_BYTES]

    def __str__(self) -> str:
        return self._tail.decode(errors="replace")


@dataclass(frozen=True)
class McpTool:
    server: str
    name: str
    description: str
    parameters: dict[str, Any]
    call: Callable[[dict[str, Any]], Awaitable[str]]


class Workspace(Protocol):
    """The session's folders. Each method raises TaskFailed with a reason that a model can use."""

    @property
    def cwd(self) -> Path: ...

    def locate(self, path: str) -> Path:
        """The absolute path, refused if it leads out of the session's folders."""

    async def read(self, path: Path) -> str | None:
        """The file's text, or None if there is no such file."""

    async def write(self, path: Path, text: str) -> None: ...

    async def run_program(self, argv: Sequence[str], output: TaskOutput) -> None:
        """Run on this machine, where no shell can reinterpret the arguments."""

    async def run_shell(self, line: str, action: Action, output: TaskOutput) -> None:
        """Run in the client's terminal, shown under the action, if the client has one."""


class ChainIO(Protocol):
    """How the engine reaches the user, agents and MCP servers during one turn."""

    @property
    def workspace(self) -> Workspace: ...

    @property
    def conversations(self) -> dict[str, Any]:
        """Each model task's messages, as JSON. They are saved with the session."""

    def new_paragraph(self) -> None:
        """Start a new message, so that another task's text is not joined to the last one's."""

    async def say(self, text: str) -> None: ...

    async def think(self, text: str) -> None: ...

    async def show_plan(self, entries: Sequence[tuple[str, Progress]]) -> None: ...

    async def show_usage(self, used: int, size: int) -> None: ...

    async def begin(self, action: Action) -> bool:
        """Show the action, and ask permission if it needs that. False means that it was denied."""

    async def finish(self, action: Action, output: str, *, failed: bool = False) -> None: ...

    async def delegate(self, agent: str, prompt: Prompt, output: TaskOutput) -> None:
        """Run one turn of a declared agent, in the session that this session keeps with it."""

    async def mcp_tools(self) -> Sequence[McpTool]: ...
