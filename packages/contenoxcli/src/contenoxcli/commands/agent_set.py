"""`contenox agent set`: an agent's defaults. Its options are those of `run` itself."""

import os
from typing import Annotated, Any

import typer

from agenthost import HostError
from agenthost.toolkit import failure_of
from agentregistry import Registry
from agentregistry.toolkit import Options, agent_defaults
from contenoxcli.commands.arguments import AgentName
from contenoxcli.commands.defaults import NEVER_STORED, options_of, read_typed
from contenoxcli.commands.grouped_help import GroupedHelp
from contenoxcli.commands.options import job_from
from contenoxcli.commands.table import COMMANDS, LazyCommands
from contenoxcli.errors import CommandError
from contenoxcli.terminal.declarations import as_typed
from contenoxcli.terminal.running import fail_with
from contenoxcli.terminal.text import say

_PATH_METAVARS = ("DIR", "FILE", "PATH")


class SetCommand(GroupedHelp):
    """Accepts all options of `run` without `set_` having to declare them.

    They reach it in `ctx.meta`: under "typed" as text to store, and under "given" as parsed values.
    """

    allow_extra_args = True

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._of_run = options_of(LazyCommands(COMMANDS)["run"])
        for flag, option in self._of_run.items():
            option.hidden = flag in NEVER_STORED
            self.params.append(option)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, typed = read_typed(self, ctx, args)
        ctx.meta["typed"] = {
            flag: list(map(_absolute, typed[flag]))
            if option.metavar in _PATH_METAVARS
            else typed[flag]
            for flag, option in self._of_run.items()
            if flag in typed
        }
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        ctx.meta["given"] = {o.name: ctx.params.pop(o.name) for o in self._of_run.values()}
        return super().invoke(ctx)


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
    typed: Options = ctx.meta["typed"]
    if ctx.args:
        raise CommandError("usage", "a prompt cannot be a default; give only NAME and options.")
    if refused := [flag for flag in typed if flag in NEVER_STORED]:
        raise CommandError("usage", f"{refused[0]} cannot be a default; give it to each command.")
    _try_out(name, ctx.meta["given"])
    with Registry.open() as registry:
        registry.agents.get(name)
        defaults = agent_defaults(registry)
        if typed or clear:
            defaults.change(name, lambda stored: ({} if clear else stored) | one_spelling(typed))
        shown = as_typed(defaults.get(name))
    say(f"Defaults of {name}: {shown}" if shown else f"{name} has no defaults.")


def one_spelling(typed: Options) -> Options:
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


def _try_out(name: str, given: dict[str, Any]) -> None:
    """Build a job, to refuse now any option that would fail every job, such as a bad policy."""
    try:
        job_from(name, "", given)
    except HostError as error:
        fail_with(failure_of(error))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (`Path` can raise)
