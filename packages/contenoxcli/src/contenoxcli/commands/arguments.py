"""Arguments and options that several commands share."""

import re
import shutil
from collections.abc import Callable, Iterable
from typing import Annotated

import typer

from agentregistry import Agent, McpServer, Registry, RegistryError, SavedSession
from contenoxcli.errors import CommandError


def _completing(
    rows: Callable[[Registry], Iterable[Agent | McpServer | SavedSession]],
) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        try:
            with Registry.open() as registry:
                return [row.name for row in rows(registry) if row.name.startswith(incomplete)]
        except RegistryError:
            return []  # A message here would land in the middle of the line being typed.

    return complete


complete_agent = _completing(lambda registry: registry.agents.list())
complete_mcp_server = _completing(lambda registry: registry.mcp_servers.list())
complete_session = _completing(lambda registry: registry.sessions.list())

AgentName = Annotated[
    str, typer.Argument(metavar="NAME", help="A declared agent.", autocompletion=complete_agent)
]
Command = Annotated[
    list[str] | None,
    typer.Argument(metavar="-- COMMAND", help="The program to start, and its arguments."),
]
Env = Annotated[
    list[str] | None,
    typer.Option("--env", metavar="K=V", help="Set a variable for it. May be repeated."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Refresh = Annotated[bool, typer.Option("--refresh", help="Fetch the catalog, even if cached.")]
Replace = Annotated[bool, typer.Option("--replace", help="Replace one of the same name.")]


def require_one_form(**flags: bool) -> None:
    """Refuse two flags, such as `--json` and `--markdown`, that each choose the output's form."""
    if len(given := [f"--{name}" for name in flags if flags[name]]) > 1:
        raise CommandError("usage", f"{' and '.join(given)} exclude each other; give one")


def words_after_dashes(ctx: typer.Context) -> list[str] | None:
    """What was typed after `--`, or None if there was no `--`. The parser itself drops it."""
    argv = list(ctx.obj)
    return argv[argv.index("--") + 1 :] if "--" in argv else None


def check_command(ctx: typer.Context, command: list[str] | None) -> None:
    """Refuse a command that the parser or the shell has split differently than the user meant.

    The errors do not quote it, since it may hold a secret.
    """
    # Without a `--`, the parser would take the program's options for ours.
    typed = words_after_dashes(ctx)
    if typed == []:
        raise CommandError("usage", "the command is missing after `--`.")
    if not command:
        return
    if command != typed:
        raise CommandError(
            "usage",
            "give one NAME, and put a command after `--`: NAME [OPTIONS] -- COMMAND...  "
            "Quote an option's value if it holds a space.",
        )
    if re.match(r"\w+=", command[0]):
        raise CommandError(
            "usage", "no shell reads the command. Set a variable with --env NAME=VALUE."
        )
    if re.match(r"[^/ ]+ ", command[0]) and not shutil.which(command[0]):
        raise CommandError(
            "usage", "no shell reads the command. Give its words separately, without quotes."
        )


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """Read repeated K=V options. A faulty one is not echoed, as it may be a secret."""
    split = [item.partition("=") for item in given or ()]
    if not all(key and equals for key, equals, _ in split):
        raise CommandError("usage", f"{option} takes a name, `=` and a value: {option} NAME=VALUE.")
    return {key: value for key, _, value in split}
