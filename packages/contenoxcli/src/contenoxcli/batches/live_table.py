"""The table of running jobs, at the foot of a terminal. Other output scrolls past above it."""

import io
import time
from collections.abc import Mapping
from itertools import islice
from typing import IO, Any, Protocol, cast

import anyio
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from agenthost import BatchResult, Cell
from contenoxcli.batches import wording
from contenoxcli.terminal.stderr import STDERR
from contenoxcli.terminal.text import inert, one_line

_REDRAW_SECONDS = 0.25


class Shown(Protocol):
    began: float
    doing: str


class _ToBacklog(io.TextIOBase):
    """A terminal that is stopped with Ctrl-S must not stop the jobs."""

    encoding = "utf-8"

    def write(self, text: str) -> int:
        STDERR.write(text.encode())
        return len(text)


async def keep_drawing(result: BatchResult, underway: Mapping[Cell, Shown]) -> None:
    file = cast(IO[str], _ToBacklog())
    console = Console(file=file, force_terminal=True, soft_wrap=True, highlight=False)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        console.show_cursor()  # After Ctrl-Z or SIGKILL, nothing could bring it back.
        while True:
            if STDERR.wait(0):
                live.update(_frame(result, underway, console.height), refresh=True)
            await anyio.sleep(_REDRAW_SECONDS)


def _frame(result: BatchResult, underway: Mapping[Cell, Shown], height: int) -> Any:
    columns = [Column(name, no_wrap=True) for name in ("TASK", "AGENT", "TIME")]
    doing = Column("DOING", no_wrap=True, ratio=1)
    rows = Table(*columns, doing, box=None, pad_edge=False, expand=True)
    for cell, job in islice(underway.items(), max(height - 4, 1)):
        elapsed = wording.duration(time.monotonic() - job.began)
        texts = one_line(cell.task, 30), cell.agent, elapsed, job.doing
        rows.add_row(*(Text(inert(text)) for text in texts))
    return Group("", rows, Text(wording.count_states(result.cells), "bold", no_wrap=True))
