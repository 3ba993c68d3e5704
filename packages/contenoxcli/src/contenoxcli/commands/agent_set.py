"""`contenox agent set`: an agent's defaults. Its options are those of `run` itself."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import typer
from typer.core import TyperOption

from agenthost import HostError
from agenthost.toolkit import TABLE, Option, Options, failure_of, job_of
from agentregistry import Registry
from agentregistry.toolkit import StoredOptions, agent_defaults
from contenoxcli.commands.arguments import AgentName
from contenoxcli.commands.options import WithOptions
from contenoxcli.errors import CommandError
from contenoxcli.terminal.declarations import as_typed
from contenoxcli.terminal.running import fail_with
from contenoxcli.terminal.text import say

_NEVER_STORED = [row.flag for row in TABLE if not row.can_be_stored]


class SetCommand(WithOptions):
    """Parses even the options that cannot be stored, so that `set_` can say why it refuses them."""

    allow_extra_args = True

    def add_options(self, rows: Iterable[Option]) -> None:
        super().add_options(rows)
        for parameter in self.params:
            if isinstance(parameter, TyperOption) and parameter.opts[0] in _NEVER_STORED:
                parameter.hidden = True


COMMAND_CLASS = SetCommand


def set_(
    ctx: typer.Context,
    name: AgentName,
    clear: Annotated[
        bool, typer.Option("--clear", help="Remove the stored options first.")
    ] = False,
) -> None:
    """Store an agent's default options. With no options, show them.

    `run`, `chat` and `batch` use them. An option that you type replaces the stored one.

    \b
    Examples:
      contenox agent set claude --model opus --allow edit --timeout 15m
      contenox agent set claude --clear
    """
    typed = _to_store(ctx.meta["typed"])
    if ctx.args:
        raise CommandError("usage", "a prompt cannot be a default; give only NAME and options.")
    if refused := [flag for flag in typed if flag in _NEVER_STORED]:
        raise CommandError("usage", f"{refused[0]} cannot be a default; give it to each command.")
    _try_out(name, ctx.meta["options"])
    with Registry.open() as registry:
        registry.agents.get(name)
        defaults = agent_defaults(registry)
        if typed or clear:
            defaults.change(name, lambda stored: ({} if clear else stored) | one_spelling(typed))
        shown = as_typed(defaults.get(name))
    say(f"Defaults of {name}: {shown}" if shown else f"{name} has no defaults.")


def _to_store(typed: dict[str, Any]) -> StoredOptions:
    """Return the options by their flags, each with a list of its texts, and with full paths."""
    stored = {}
    for keyword, given in typed.items():
        [row] = (row for row in TABLE if row.keyword == keyword)
        texts = given if row.type.repeats else [given] if row.metavar else []
        stored[row.flag] = list(map(_absolute if row.type.is_path else str, texts))
    return stored


def one_spelling(typed: StoredOptions) -> StoredOptions:
    """Rewrite `--set model=X` as `--model X`, and likewise the mode.

    A stored option is replaced only by the same flag, so a stored `--set model=X` would otherwise
    survive a typed `--model`.
    """
    options = {flag: values for flag, values in typed.items() if flag != "--set"}
    for setting in typed.get("--set", ()):
        key, _, value = setting.partition("=")
        if key in ("model", "mode"):
            options[f"--{key}"] = [value]
        else:
            options.setdefault("--set", []).append(setting)
    return options


def _try_out(name: str, options: Options) -> None:
    """Build a job, to refuse now any option that would fail every job, such as a bad policy."""
    try:
        job_of(name, "", replace(options, project=False))  # That is for each job's own folder.
    except HostError as error:
        fail_with(failure_of(error))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (`Path` can raise)
