"""What a tool call or a terminal would do, as the policy judges it."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from agenthost.policy import Action
from agenthost.state.turn import ToolCall
from libacp import schema as s

LocalCall = s.ReadTextFileRequest | s.WriteTextFileRequest | s.CreateTerminalRequest
VERBS: dict[type[LocalCall], tuple[str, str]] = {
    s.ReadTextFileRequest: ("Read", "read"),
    s.WriteTextFileRequest: ("Write", "edit"),
    s.CreateTerminalRequest: ("Run a command in", "execute"),
}
"""What each call does at its path: in words, and as a tool kind."""

# ACP leaves a tool's input free. These are the names that agents' tools use.
_PATH_KEYS = (
    *("path", "file_path", "filePath", "filepath", "absolute_path", "notebook_path"),
    *("destination", "old_path", "new_path"),
)
_COMMAND_KEYS = ("command", "cmd")
_PLAIN_WORD = re.compile(r"[\w@%+:,./-]+")


def tool_action(call: ToolCall, cwd: Path) -> Action:
    """A title is prose, so it is never taken for a command or a path."""
    given = call.raw_input if isinstance(call.raw_input, dict) else {}
    names = [place.path for place in call.locations] + [diff.path for diff in call.diffs]
    names += call._places if call.ended else ()
    # Alone, `source` is more often a text.
    keys = (*_PATH_KEYS, "source") if "destination" in given else _PATH_KEYS
    names += [given[key] for key in keys if isinstance(given.get(key), str)]
    paths = tuple(dict.fromkeys(cwd / _expand_home(name) for name in names if name))
    return Action(call.kind, paths, _command(given), _variables(given.get("env")))


def local_action(request: LocalCall, place: Path, cwd: Path) -> tuple[str, Action]:
    """The title and the action of a file or terminal call, which leads to `place`."""
    if isinstance(request, s.CreateTerminalRequest):
        command = terminal_command(request)
        title = f"Run {command if isinstance(command, str) else shlex.join(command)}"
        return title, Action("execute", (place,), command, tuple(v.name for v in request.env))
    # The path is kept as it was named, since a rule may be about a symlink as well as its target.
    verb, kind = VERBS[type(request)]
    return f"{verb} {place}", Action(kind, (cwd / request.path,))


def terminal_command(request: s.CreateTerminalRequest) -> str | tuple[str, ...]:
    """An argv, or a shell line: many agents put a whole line in `command`."""
    command = request.command
    is_program = _PLAIN_WORD.fullmatch(command) or (command.startswith("/") and _is_file(command))
    return (command, *request.args) if request.args or is_program else command


def _expand_home(name: str) -> str:
    """Agents' own tools do this, and report the path as the model wrote it."""
    return os.path.expanduser(name) if name == "~" or name.startswith("~/") else name  # noqa: PTH111


def _is_file(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:
        return False


def _command(given: dict[str, Any]) -> str | tuple[str, ...] | None:
    command = next((given[key] for key in _COMMAND_KEYS if given.get(key)), None)
    args = given.get("args")
    if isinstance(command, str) and not args:
        return command
    words = [command, *args] if isinstance(args, list) and args else command
    return tuple(words) if isinstance(words, list) and all(map(_is_text, words)) else None


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _variables(env: Any) -> tuple[str, ...]:
    if isinstance(env, list):
        return tuple(str(pair.get("name") if isinstance(pair, dict) else pair) for pair in env)
    return tuple(env) if isinstance(env, dict) else ()
