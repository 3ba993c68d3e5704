"""`contenox policy`: work with policy files."""

import os
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from agenthost import Action, Policy, PolicyError
from agenthost.toolkit import narrowest_rules
from contenoxcli.errors import CommandError
from contenoxcli.terminal.text import say


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A TOML file of rules.")],
    command: Annotated[
        str | None, typer.Option("--command", metavar="LINE", help="Judge this shell line.")
    ] = None,
    edit: Annotated[
        str | None, typer.Option("--edit", metavar="PATH", help="Judge an edit of this file.")
    ] = None,
    read: Annotated[
        str | None, typer.Option("--read", metavar="PATH", help="Judge a read of this file.")
    ] = None,
    tool: Annotated[
        str | None, typer.Option("--tool", metavar="NAME", help="Judge a call of this tool.")
    ] = None,
) -> None:
    """Check a policy file, or show its decision on one action. Nothing is run.

    The current folder counts as the working folder. The exit code is 0 whatever the decision.

    \b
    Examples:
      contenox policy check policy.toml
      contenox policy check policy.toml --command 'pytest -q 2>&1 | tail -20'
      contenox policy check policy.toml --tool mcp__db__query
    """
    given = [value for value in (command, edit, read, tool) if value is not None]
    if len(given) > 1 or "" in given:
        raise CommandError(
            "usage", "give only one of --command, --edit, --read and --tool, with a value"
        )
    try:
        policy = Policy.load(file)
    except PolicyError as error:
        raise CommandError("usage", str(error)) from error
    cwd = Path.cwd()
    if command:
        _say_decision(policy, Action("execute", (cwd,), command), cwd)
    elif path := edit or read:
        named = cwd / os.path.expanduser(path)  # noqa: PTH111
        _say_decision(policy, Action("edit" if edit else "read", (named,)), cwd)
    elif tool:
        _say_decision(policy, Action("other", tool=tool), cwd)
    else:
        stated = policy.as_json()
        say(f"{file}: a policy of version {stated['version']}; rules: {len(stated['rules'])}")


def _say_decision(policy: Policy, action: Action, cwd: Path) -> None:
    verdict = policy.judge(action, cwd)
    say(f"{verdict.decision}: {verdict.reason}")
    if rules := narrowest_rules(policy, [action], cwd):
        say(f"This would allow it:\n{indent(rules, '  ')}")
