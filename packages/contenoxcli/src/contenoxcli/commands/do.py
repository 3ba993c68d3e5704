"""`contenox do`: `run`, with the defaults that suit work on a repository."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperOption

from agenthost import HostError
from agenthost.jobs.toolkit import project_file_for
from agenthost.toolkit import Option
from agentregistry import Registry
from contenoxcli.commands.arguments import AsJson, complete_agent
from contenoxcli.commands.one_job import JobCommand
from contenoxcli.commands.options import with_defaults
from contenoxcli.commands.run import run
from contenoxcli.errors import CommandError

# The lowest defaults: the project's file and `agent set` both win over them.
_DEFAULTS = {"--project": [], "--retries": ["2"]}
_IN_HELP = {
    "verify": "Check with this line instead.",
    "continue_": "Follow up on the latest job here.",
    "apply": "Apply the patch, if it passes.",
    "commit": "Put the patch on a branch, if it passes.",
    "copy": "Use a plain copy, where there is no sandbox.",
    "trust": "Approve contenox.toml without a question.",
}


class DoCommand(JobCommand):
    """Takes every option of `run`, but shows only a few in its help."""

    helps = tuple(_IN_HELP.items())

    def add_options(self, rows: Iterable[Option]) -> None:
        super().add_options(rows)
        rare = {row.keyword for row in self.rows} - _IN_HELP.keys()
        for parameter in self.params:
            if isinstance(parameter, TyperOption):
                parameter.hidden |= parameter.name in rare
                parameter.rich_help_panel = None

    def read(self, ctx: Any) -> None:
        super().read(ctx)
        typed, chosen = ctx.meta["typed"], ctx.params["name"]
        try:
            cwd = ctx.meta["options"].cwd or Path()
            file = project_file_for(cwd, required="verify" not in typed)
        except HostError as error:
            raise CommandError("usage", str(error), error.hint) from error
        named = file.agent if file and chosen is None else None
        ctx.params["name"] = name = _declared(named) if chosen is None else chosen
        typed = typed if "copy" in typed else typed | {"isolate": True}
        options, ctx.meta["stored"] = with_defaults(name, typed, "run", _DEFAULTS)
        if named:
            options = replace(options, defaulted=options.defaulted | {"agent"})
        ctx.meta["options"], ctx.meta["kept"] = options, None


COMMAND_CLASS = DoCommand


def do(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="TASK...", help="What the agent is to do.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--agent",
            metavar="NAME",
            help="Default: the project's, or your only one.",
            autocompletion=complete_agent,
        ),
    ] = None,
    json_: AsJson = False,
    ndjson: Annotated[bool, typer.Option("--ndjson", hidden=True)] = False,
) -> None:
    """Have an agent do a task in isolation, for a patch with a verdict.

    The checks come from contenox.toml, which `contenox init` writes. This is short for `run AGENT
    --project --isolate --retries 2`, and takes every option of `run`.

    \b
    Example:
      contenox do "fix the failing test"
    """
    assert name is not None
    if not words and not ctx.meta["options"].files and sys.stdin.isatty():
        raise CommandError("usage", 'there is no task. Give one, as in `contenox do "fix it"`.')
    run(ctx, name, words, json_, ndjson)


def _declared(named: str | None) -> str:
    """Return the agent that the project's file has `named`, or else the user's only one."""
    with Registry.open() as registry:
        names = [agent.name for agent in registry.agents.list() if agent.enabled]
    if named in names or (named is None and len(names) == 1):
        return named or names[0]
    if not names:
        raise CommandError("usage", "no agent is declared, or none is enabled", ("list_agents",))
    problem = "several agents are declared"
    if named:
        problem = f"contenox.toml names the agent {named!r}, which is not declared and enabled here"
    raise CommandError("usage", f"{problem}. Give --agent with one of: {', '.join(names)}.")
