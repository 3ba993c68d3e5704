"""The layout of every command's `--help`."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

GROUPS = (
    "Batch",
    "Most used",
    "Reports",
    "Agent",
    "Policy",
    "Checks",
    "Limits",
    "Isolation",
    "Lifecycle",
)
"""The headings for options, in order. An option names its own as its `rich_help_panel`."""

MAIN_COMMANDS = ("agent", "init", "do", "job", "verify")
"""What most people need, in the order in which they first need it."""


class MainHelp(TyperGroup):
    """The help of `contenox` itself: the main commands, then the others, and last the options."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        others = [name for name in self.commands if name not in MAIN_COMMANDS]
        for heading, names in {"Commands": MAIN_COMMANDS, "More commands": others}.items():
            with formatter.section(heading):
                formatter.write_dl([(n, self.commands[n].get_short_help_str(70)) for n in names])
        with formatter.section("Options"):
            formatter.write_dl([each.get_help_record(ctx) for each in self.get_params(ctx)])


class GroupedHelp(TyperCommand):
    """A command whose help has its options under headings, and its arguments as they are typed.

    typer has headings only in its boxed, rich output. It also shows an argument's Python type, and
    wraps the name in brackets even if the name has its own.
    """

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if isinstance(each, TyperArgument))
        return ["[OPTIONS]", *map(_spelled, arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ("Arguments", *GROUPS, "Options")
        }
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((_spelled(parameter), parameter.help or ""))
            elif line := parameter.get_help_record(ctx):
                sections[getattr(parameter, "rich_help_panel", None) or "Options"].append(line)
        for heading, lines in sections.items():
            if lines:
                with formatter.section(heading):
                    formatter.write_dl(lines)


def _spelled(argument: TyperArgument) -> str:
    """Return `NAME`, with `...` if it repeats and in brackets if it is optional."""
    name = argument.metavar or ""
    if argument.nargs != 1 and "..." not in name:
        name += "..."
    return name if argument.required or name.startswith(("[", "(")) else f"[{name}]"
