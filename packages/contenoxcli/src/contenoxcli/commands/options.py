"""Gives a command the options in agenthost's table, and reads them over an agent's defaults."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from inspect import Parameter, Signature
from typing import Annotated, Any, ClassVar

import typer

from agenthost import HostError
from agenthost.toolkit import (
    ONLY_ADD,
    TABLE,
    WAITING_FOR_INPUT,
    Control,
    Interface,
    Job,
    Option,
    Options,
    in_thread,
    options_for,
    prepare_job,
    read_options,
)
from agentregistry import Registry, RegistryError
from agentregistry.toolkit import StoredOptions, agent_defaults, giving_up_when
from contenoxcli.commands.arguments import complete_session
from contenoxcli.commands.grouped_help import GroupedHelp
from contenoxcli.errors import CommandError
from contenoxcli.terminal.declarations import as_typed
from contenoxcli.terminal.project import ask_approval, show_project
from contenoxcli.terminal.running import run_async
from contenoxcli.terminal.text import note

PromptWords = Annotated[
    list[str] | None, typer.Argument(metavar="[PROMPT...]", help="The prompt for the agent.")
]


class WithOptions(GroupedHelp):
    """A command that takes options from the table, besides those that its function declares.

    The function finds them in `ctx.meta`: under "typed" as text by their keywords, and under
    "options" as `Options`.
    """

    interface: ClassVar[Interface] = "run"
    only: ClassVar[Iterable[str]] = ()
    """The keywords of the options that it takes, if not all of its interface's."""
    helps: ClassVar[Iterable[tuple[str, str]]] = ()
    """Keywords of options, each with other words for its help."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        rows = (
            row for row in options_for(self.interface) if row.keyword in self.only or not self.only
        )
        self.rows = [replace(row, help=dict(self.helps).get(row.keyword, row.help)) for row in rows]
        self._own_params = list(self.params)

    def add_options(self, rows: Iterable[Option]) -> None:
        """Make parameters of these rows. A subclass can then adjust them."""
        self.params = [*self._own_params, *_parameters_for(rows)]

    def _rows_for(self, args: list[str]) -> list[Option]:
        """The rows that a command line names, since typer is slow to make and read a parameter.

        All of them are needed for `--help`, and to suggest an option in place of a mistyped one.
        """
        named = {word.partition("=")[0] for word in args if word.startswith("-")}
        named -= {"--", *(flag for parameter in self._own_params for flag in parameter.opts)}
        rows = [row for row in self.rows if row.flag in named]
        return rows if len(rows) == len(named) else self.rows

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self.add_options(self.rows if ctx.resilient_parsing else self._rows_for(args))
        rest = super().parse_args(ctx, args)
        keywords = {row.keyword for row in self.rows}
        given = {name: ctx.params.pop(name) for name in list(ctx.params) if name in keywords}
        ctx.meta["typed"] = {k: value for k, value in given.items() if value or value == ""}
        if not ctx.resilient_parsing:
            self.read(ctx)
        return rest

    def read(self, ctx: Any) -> None:
        ctx.meta["options"] = _read(ctx.meta["typed"], self.interface)


class WithDefaults(WithOptions):
    """A command whose missing options are filled in from the defaults of its agent, `name`."""

    def read(self, ctx: Any) -> None:
        name, typed = ctx.params["name"], ctx.meta["typed"]
        ctx.meta["options"], ctx.meta["stored"] = with_defaults(name, typed, self.interface)


def with_defaults(
    name: str, typed: Mapping[str, Any], interface: Interface, own: StoredOptions | None = None
) -> tuple[Options, StoredOptions]:
    """Return the typed options over an agent's defaults, and those defaults as they are stored.

    `own` are the command's own defaults, over which the agent's win.
    """
    options = _read(typed, interface)
    stored = {} if options.no_defaults else _stored_defaults(name, options.timeout)
    return _read(typed, interface, {**(own or {}), **stored}), stored


async def job_with_defaults(
    name: str, options: Options, stored: StoredOptions, control: Control
) -> Job:
    """Build a job without its prompt, and show the defaults that it uses, even if it is refused."""
    try:
        options = (job := await prepare_job(name, "", options, control, ask_approval)).options
        return job
    finally:
        if not options.quiet:
            show_defaults("defaults", options, stored)
            show_project(options)


def show_defaults(label: str, options: Options, stored: StoredOptions) -> None:
    """An option that was stored weeks ago may allow something, or be the cause of an error."""
    with suppress(HostError):
        options = options.settled()
    flags = {row.flag for row in TABLE if row.name in options.defaulted}
    flags -= {f"--{key}" for key in options.from_project if key not in ONLY_ADD}
    if used := {flag: values for flag, values in stored.items() if flag in flags}:
        note(f"{label}: {as_typed(used)}")


def _read(
    typed: Mapping[str, Any], interface: Interface, stored: StoredOptions | None = None
) -> Options:
    try:
        return read_options(typed, interface, stored=stored)
    except HostError as error:
        raise CommandError("usage", str(error), error.hint) from error


def _stored_defaults(name: str, timeout: float | None) -> StoredOptions:
    """Read an agent's defaults. A failure ends the command, as going on could drop a `--deny`."""

    def read() -> StoredOptions:
        with Registry.open() as registry:
            return agent_defaults(registry).get(name)

    async def read_in_time(control: Control) -> StoredOptions:
        control.awaited = WAITING_FOR_INPUT
        return await in_thread(read)

    # An event loop takes a while to start, and is needed only to wait for a lock under a timeout.
    with suppress(RegistryError), giving_up_when(lambda: True):
        return read()
    return run_async(read_in_time, timeout=timeout)


def _parameters_for(rows: Iterable[Option]) -> list[Any]:
    """typer builds parameters only from a function's signature, so make up such a function."""

    def holder() -> None: ...

    parameters = []
    for row in rows:
        kind = list[str] | None if row.type.repeats else str | None if row.metavar else bool
        declared = partial(typer.Option, row.flag, help=row.help, rich_help_panel=row.group)
        completion = complete_session if row.keyword == "session" else None
        info = declared(metavar=row.metavar or None, autocompletion=completion)
        holder.__annotations__[row.keyword] = annotation = Annotated[kind, info]
        default = None if row.metavar else False
        parameters.append(
            Parameter(row.keyword, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    holder.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    (app := typer.Typer(add_completion=False)).command()(holder)
    return list(typer.main.get_command(app).params)
