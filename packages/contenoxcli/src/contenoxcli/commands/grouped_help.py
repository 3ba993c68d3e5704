"""`--help` with the options under headings. typer has these only in its boxed, rich output."""

from typing import Any

from typer.core import TyperCommand

from contenoxcli.commands.options import GROUPS


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": []}
        sections |= {heading: [] for heading in (*GROUPS, "Options")}
        for parameter in self.get_params(ctx):
            if line := parameter.get_help_record(ctx):
                plain = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections[getattr(parameter, "rich_help_panel", None) or plain].append(line)
        for heading, lines in sections.items():
            if lines:
                with formatter.section(heading):
                    formatter.write_dl(lines)
