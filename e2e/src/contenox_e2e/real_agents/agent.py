"""What a real agent needs to run offline, and how its model calls its tools."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..model_server import Rule, ToolCall
from ..peers import Peer


@dataclass(frozen=True, kw_only=True)
class RealAgent(Peer):
    """An agent. `env` and `files` are its default set-up, in which `$URL` is the model server's.

    `write(path, content)`, `execute(command)` and `mcp(server, tool, arguments)` make the call
    that its model would. The `permissive_` fields together make it ask about nothing, and let it
    use MCP servers.
    """

    info_name: str
    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)
    side_rules: tuple[Rule, ...] = ()
    write: Callable[[Path, str], ToolCall]
    execute: Callable[[str], ToolCall]
    mcp: Callable[[str, str, dict[str, object]], ToolCall] | None = None
    permissive_mode: str | None = None
    permissive_env: Mapping[str, str] = field(default_factory=dict)
    permissive_args: tuple[str, ...] = ()
    permissive_execute: Callable[[str], ToolCall] | None = None


def write_tool(
    name: str, path_key: str, text_key: str = "content", **more: str
) -> Callable[[Path, str], ToolCall]:
    return lambda path, content: ToolCall(name, {path_key: str(path), text_key: content, **more})


def shell_tool(name: str, **more: str) -> Callable[[str], ToolCall]:
    return lambda command: ToolCall(name, {"command": command, **more})


def mcp_tool(pattern: str) -> Callable[[str, str, dict[str, object]], ToolCall]:
    return lambda server, tool, arguments: ToolCall(pattern.format(server, tool), arguments)
