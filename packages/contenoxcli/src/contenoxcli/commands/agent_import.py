"""`contenox agent import`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from agentregistry import InvalidError, Registry
from agentregistry.toolkit import agent_defaults
from contenoxcli.errors import EXIT_CODES
from contenoxcli.terminal.advice import advised
from contenoxcli.terminal.declarations import as_typed, target
from contenoxcli.terminal.text import note, say


def import_(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="A settings file. By default, your usual ones."),
    ] = None,
) -> None:
    """Declare the agents in your Zed, JetBrains or acpx settings.

    \b
    Examples:
      contenox agent import
      contenox agent import .acpxrc.json
    """
    from agentregistry.importers import usual_settings

    # Unlike `Path.exists`, this does not raise for a folder that may not be read.
    files = [file] if file else list(filter(os.path.exists, usual_settings()))
    if not files:
        places = "".join(f"\n  {path}" for path in usual_settings())
        note(f"No settings found. Name a FILE, or put one at{places}")
        return
    with Registry.open() as registry:
        readable = [_import_file(registry, path) for path in files]
    if not all(readable):
        raise typer.Exit(EXIT_CODES["usage"])


def _import_file(registry: Registry, path: Path) -> bool:
    from agentregistry.importers import import_agents
    from contenoxcli.terminal.catalog import download_bar

    try:
        with download_bar() as progress:
            outcomes = list(import_agents(registry, path, progress=progress))
    except InvalidError as error:
        note(f"error: {error}")
        return False
    say(f"{path}:" if outcomes else f"{path}: no agents under `agent_servers` or `agents`")
    for outcome in outcomes:
        label = "" if outcome.label == outcome.name else f" ({outcome.label!r})"
        reason = advised(outcome.reason, outcome.hint)
        detail = reason or target(registry.agents.get(outcome.name).config)
        say(f"  {outcome.status} {outcome.name}{label}: {detail}")
        if outcome.status == "added" and outcome.extras:
            _keep_preferences(registry, outcome.name, outcome.extras)
    return True


def _keep_preferences(registry: Registry, name: str, extras: Mapping[str, Any]) -> None:
    from contenoxcli.commands.imported_defaults import sort_out

    kept, left_out = sort_out(registry.resolve(name), extras)
    if kept:
        agent_defaults(registry).change(name, lambda stored: kept | stored)
        say(f"    defaults: {as_typed(kept)}")
    if left_out:
        say(f"    left out: {'; '.join(left_out)}")
