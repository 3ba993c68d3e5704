"""Where editors keep their agents, and what one entry there means."""

import os
import shlex
from pathlib import Path
from typing import Any

from agentregistry.config import AgentConfig
from agentregistry.errors import InvalidError
from agentregistry.folders import absolute


def usual_settings() -> list[Path]:
    """Where Zed, JetBrains and acpx keep a user's settings. A project's own are not among them."""
    home = Path.home()
    chosen = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    config = chosen if chosen.is_absolute() else home / ".config"
    return [config / "zed/settings.json", home / ".jetbrains/acp.json", home / ".acpx/config.json"]


def editor_argv(entry: dict[str, Any]) -> list[str]:
    """Zed and JetBrains: `command` is one path, which may hold spaces."""
    return [_command(entry), *_words(entry, "args")]


def acpx_argv(entry: dict[str, Any]) -> list[str]:
    """acpx: `command` is a command line, and `argv` is one already split."""
    if argv := _words(entry, "argv"):
        return argv
    try:
        return [*shlex.split(_command(entry)), *_words(entry, "args")]
    except ValueError as error:
        raise InvalidError(f"its `command` cannot be split into words ({error})") from None


def config_of(argv: list[str], entry: dict[str, Any], settings: Path) -> AgentConfig:
    command, *args = (absolute(word) if word.startswith("~/") else word for word in argv)
    if "/" in command and not command.startswith(("/", "~")):
        # The folder in which the import happens to run means nothing to the file.
        beside = settings.absolute().parent / command
        if not os.path.isfile(beside):  # noqa: PTH113 (`Path.is_file` can raise)
            raise InvalidError(f"its command {command!r} is relative, and not beside the file")
        command = str(beside)
    config = {"command": command, "args": args, "env": entry.get("env") or {}}
    return AgentConfig.parse(config, "it is faulty")


def _command(entry: dict[str, Any]) -> str:
    command = entry.get("command")
    if command is None:
        raise InvalidError("it has no command.", hint=("search_catalog",))
    if not isinstance(command, str) or not command.strip():
        raise InvalidError("its `command` should be a string that is not empty")
    return command


def _words(entry: dict[str, Any], key: str) -> list[str]:
    words = entry.get(key) or []
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise InvalidError(f"its `{key}` should be a list of strings")
    return words
