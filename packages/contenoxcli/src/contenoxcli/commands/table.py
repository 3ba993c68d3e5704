"""Maps each command to its function, whose module is imported only when the command is used.

A module that needs to change how its command is parsed names a subclass as its `COMMAND_CLASS`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from contenoxcli.commands.grouped_help import GroupedHelp


@dataclass(frozen=True)
class Noun:
    """A group of commands. Each verb names its function as `module:function`."""

    help: str
    verbs: Mapping[str, str]


COMMANDS: Mapping[str, str | Noun] = {
    "init": "init:init",
    "do": "do:do",
    "run": "run:run",
    "chat": "chat:chat",
    "batch": "batch:batch",
    "verify": "verify:verify",
    "job": Noun(
        "See what jobs did, and apply, commit or undo their patches.",
        {
            "list": "job:list_",
            "show": "job:show",
            "diff": "job:diff",
            "apply": "job_landing:apply",
            "commit": "job_landing:commit",
            "undo": "job_landing:undo",
            "watch": "job_live:watch",
            "cancel": "job_live:cancel",
            "remove": "job:remove",
        },
    ),
    "agent": Noun(
        "Declare, check, grade and serve agents.",
        {
            "add": "agent_add:add",
            "search": "agent_search:search",
            "import": "agent_import:import_",
            "list": "agent:list_",
            "show": "agent:show",
            "edit": "agent_edit:edit",
            "set": "agent_set:set_",
            "enable": "agent:enable",
            "disable": "agent:disable",
            "remove": "agent:remove",
            "check": "agent_check:check",
            "login": "agent_login:login",
            "logout": "agent_login:logout",
            "conform": "agent_conform:conform",
            "serve": "agent_serve:serve",
        },
    ),
    "session": Noun(
        "List, read, stop and remove named sessions.",
        {
            "list": "session:list_",
            "show": "session:show",
            "stop": "session:stop",
            "remove": "session:remove",
        },
    ),
    "mcp": Noun(
        "Declare the MCP servers that agents may use.",
        {"add": "mcp:add", "list": "mcp:list_", "remove": "mcp:remove"},
    ),
    "policy": Noun("Check a policy file, and ask what it would decide.", {"check": "policy:check"}),
    "acp": "acp:acp",
    "chain": Noun("Check the chain files that `acp` serves.", {"check": "chain:check"}),
}


class LazyCommands(Mapping[str, Any]):
    """A group's commands, each built when it is looked up."""

    def __init__(self, entries: Mapping[str, str | Noun]) -> None:
        self._entries = entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        if isinstance(entry, Noun):
            group = TyperGroup(
                name=name, help=entry.help, no_args_is_help=True, rich_markup_mode=None
            )
            return with_commands(group, entry.verbs)
        module, function = entry.split(":")
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        source = import_module(f"{__package__}.{module}")
        command_class = getattr(source, "COMMAND_CLASS", GroupedHelp)
        single.command(name, cls=command_class)(getattr(source, function))
        return typer.main.get_command(single)


def with_commands(group: Any, entries: Mapping[str, str | Noun]) -> Any:
    group.commands = LazyCommands(entries)
    return group
