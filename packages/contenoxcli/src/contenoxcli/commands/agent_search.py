"""`contenox agent search`."""

from typing import Annotated

import typer

from contenoxcli.commands.arguments import Refresh
from contenoxcli.terminal.text import note, one_line, say, table

_SKIPPED_SHOWN = 5


def search(
    text: Annotated[
        list[str] | None,
        typer.Argument(metavar="TEXT", help="Words to find in an id, name or description."),
    ] = None,
    refresh: Refresh = False,
) -> None:
    """Search the public catalog of ACP agents.

    \b
    Examples:
      contenox agent search
      contenox agent search claude --refresh
    """
    from agentregistry.catalog import load_catalog
    from contenoxcli.terminal.catalog import note_if_stale

    catalog = load_catalog(refresh=refresh)
    note_if_stale(catalog)
    for reason in catalog.skipped[:_SKIPPED_SHOWN]:
        note(f"warning: skipped {reason}")
    if len(catalog.skipped) > _SKIPPED_SHOWN:
        note(f"warning: skipped {len(catalog.skipped) - _SKIPPED_SHOWN} more entries")
    rows = [
        (
            entry.id,
            entry.version,
            ",".join(entry.kinds) or "unavailable",
            one_line(entry.name, 30),
            one_line(entry.description, 70),
        )
        for entry in catalog.search(" ".join(text or ()))
    ]
    if rows:
        say(table(("ID", "VERSION", "VIA", "NAME", "DESCRIPTION"), rows))
        note("Add one with `contenox agent add ID`.")
    else:
        note("No catalog agent matches. Any command will do: `contenox agent add NAME -- COMMAND`.")
