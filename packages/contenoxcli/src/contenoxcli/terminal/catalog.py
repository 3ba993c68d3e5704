"""What the user is told while the catalog is used: its age, and the progress of a download."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from agentregistry.catalog import Catalog, Progress
from contenoxcli.terminal.text import note


def note_if_stale(catalog: Catalog) -> None:
    if catalog.refresh_error:
        note(f"warning: {catalog.refresh_error}")
        note(f"Using the cached catalog, fetched {_age(catalog.fetched_at)} ago.")


def _age(moment: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, length = next((each for each in units if seconds >= each[1]), ("second", 1))
    count = seconds // length
    return f"{count} {unit}{'' if count == 1 else 's'}"


@contextmanager
def download_bar() -> Iterator[Progress]:
    """A bar on a terminal, shown only while bytes arrive. Elsewhere nothing is drawn."""
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        "Downloading",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task("", total=None)

    def advance(received: int, total: int | None) -> None:
        bar.update(task, completed=received, total=total)
        if sys.stderr.isatty():
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
