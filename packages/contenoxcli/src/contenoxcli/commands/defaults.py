"""How the options that `agent set` stored reach `run`, `chat` and `batch`.

They are kept as they were typed, and the command's own parser reads them again each time.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from typer import Context
from typer.core import TyperCommand, TyperOption

from agenthost.toolkit import Control
from agentregistry import Registry, RegistryError
from agentregistry.toolkit import Options, agent_defaults, giving_up_when
from contenoxcli.commands.grouped_help import GroupedHelp
from contenoxcli.commands.options import duration
from contenoxcli.terminal.declarations import as_typed
from contenoxcli.terminal.running import fail_with, run_controlled
from contenoxcli.terminal.text import note

NEVER_STORED = (
    "--session",
    "--continue",
    "--cwd",
    "--file",
    "--record",
    "--json",
    "--ndjson",
    "--detach",
    "--no-defaults",
)
"""These describe a single job, or would change what a script reads from stdout."""

NEEDS = {
    "--retries": ("--verify", "--schema"),
    "--apply": ("--copy", "--isolate"),
    "--pass-env": ("--isolate",),
    "--keep": ("--session", "--continue"),
}
"""Options that need one of some others. Without those, a typed one is an error, but a stored one is
ignored.
"""


def in_effect(stored: Options, typed: Collection[str], known: Collection[str]) -> Options:
    """Return the stored options that apply to a command which accepts the flags `known`."""
    present = {*stored, *typed}.intersection(known)
    return {
        flag: values
        for flag, values in stored.items()
        if flag in known and flag not in typed and present.intersection(NEEDS.get(flag, [flag]))
    }


def options_of(command: TyperCommand) -> dict[str, TyperOption]:
    return {each.opts[0]: each for each in command.params if isinstance(each, TyperOption)}


def read_typed(command: TyperCommand, ctx: Any, args: list[str]) -> tuple[str | None, Options]:
    """The agent's name and the options on a command line, before any value is converted."""
    raw, _, _ = command.make_parser(ctx).parse_args(list(args))
    typed: Options = {}
    for flag, option in options_of(command).items():
        if (value := raw.get(option.name or "")) is not None:
            typed[flag] = [] if option.is_flag else value if option.multiple else [value]
    return raw.get("name"), typed


class WithDefaults(GroupedHelp):
    """A command whose missing options are filled in from its agent's defaults."""

    _used: Options

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        (name, typed), options = read_typed(self, ctx, args), options_of(self)
        wanted = "--no-defaults" not in typed and not ctx.resilient_parsing
        stored = _stored(ctx, name, typed) if name and wanted else {}
        self._used = in_effect(stored, typed, options)
        ctx.default_map = _default_map(self._used, options)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        # Show them: an option stored weeks ago may allow something, or be the cause of an error.
        if self._used and not ctx.params.get("quiet"):
            note(f"defaults: {as_typed(self._used)}")
        return super().invoke(ctx)


def params_for_agent(ctx: Any, args: list[str], name: str, *, has_check: bool) -> dict[str, Any]:
    """For a batch: the command's parameters, read again with one agent's defaults.

    `has_check` tells whether its tasks bring checks of their own, for a stored `--retries`.
    """
    (_, typed), options = read_typed(ctx.command, ctx, args), options_of(ctx.command)
    stored = {} if "--no-defaults" in typed else _stored(ctx, name, typed)
    # These two apply to the whole batch, so one agent's defaults must not set them.
    stored = {flag: values for flag, values in stored.items() if flag not in ("--apply", "--quiet")}
    used = in_effect(stored, typed, options)
    if has_check and "--retries" in stored.keys() - typed:
        used["--retries"] = stored["--retries"]
    if used and not ctx.params["quiet"]:
        note(f"defaults of {name}: {as_typed(used)}")
    again = ctx.command.make_context(
        ctx.info_name, list(args), ctx.parent, default_map=_default_map(used, options)
    )
    return dict(again.params)


def _default_map(used: Options, options: dict[str, TyperOption]) -> dict[str | None, Any]:
    """Stored options, in the form in which the parser takes defaults."""
    return {
        options[flag].name: values if options[flag].multiple else values[0] if values else True
        for flag, values in used.items()
    }


def _stored(ctx: Context, name: str, typed: Options) -> Options:
    """Read an agent's defaults. A failure ends the command, as going on could drop a `--deny`."""

    def read() -> Options:
        with Registry.open() as registry:
            return agent_defaults(registry).get(name)

    with suppress(RegistryError), giving_up_when(lambda: True):
        return read()

    # The first try did not wait for a lock. Try again and wait, but under the typed --timeout,
    # since the job's own clock has not started yet.
    ctx.params["name"] = name
    control = Control(duration(typed["--timeout"][0]) if "--timeout" in typed else None)

    async def read_in_time() -> Options:
        with giving_up_when(control.is_overdue):
            return read()

    try:
        return run_controlled(read_in_time, control)
    except RegistryError as error:
        if control.failure:
            fail_with(control.failure)
        # Report it as a usage error, for which `JobCommand` also prints a result under --json.
        ctx.fail(str(error))
