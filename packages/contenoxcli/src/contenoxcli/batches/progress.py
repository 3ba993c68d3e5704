"""A batch while it runs: a line when a job begins or ends, and on a terminal a live table."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from textwrap import indent

from agenthost import BatchResult, Cell, Event
from agenthost.batches.toolkit import BatchListener
from agenthost.toolkit import events
from contenoxcli.batches import wording
from contenoxcli.terminal.status import can_redraw
from contenoxcli.terminal.terse import TerseProgress
from contenoxcli.terminal.text import note
from libacp import background_tasks

MAX_WARNINGS = 100


@dataclass
class Underway:
    """What is shown of a running job."""

    began: float = field(default_factory=time.monotonic)
    doing: str = "starting"
    words: TerseProgress = field(default_factory=TerseProgress)


class BatchProgress(BatchListener):
    def __init__(self, *, quiet: bool) -> None:
        self._quiet, self._is_live = quiet, can_redraw() and not quiet
        self._underway: dict[Cell, Underway] = {}
        self._warnings: set[str] = set()

    @asynccontextmanager
    async def showing(self, result: BatchResult) -> AsyncIterator[None]:
        async with background_tasks() as tasks:
            if self._is_live:
                from contenoxcli.batches.live_table import keep_drawing

                tasks.start_soon(keep_drawing, result, self._underway)
            yield

    def changed(self, cell: Cell) -> None:
        if cell.state == "running":
            self._underway[cell] = Underway()
            if not (self._quiet or self._is_live):
                note(f"{wording.label(cell)}: started")
            return
        self._underway.pop(cell, None)
        if cell.state == "skipped":
            if cell.error and cell.error.kind != "interrupted":
                self._warn(wording.reason(cell).partition("\n")[0])
        elif not self._quiet:
            facts = [
                wording.verdict(cell),
                wording.evidence(cell),
                wording.changes(cell),
                wording.time_taken(cell),
            ]
            facts += [f"job {cell.job_id}"] if cell.job_id else []
            note(f"{wording.label(cell)}: {', '.join(filter(None, facts))}")
        if cell.state == "failed" and (not self._quiet or cell.job_id is None):
            # A job that was refused has no record in which to look for the reason.
            note(indent(wording.reason(cell), "  "))

    def event(self, cell: Cell, event: Event) -> None:
        job = self._underway[cell]
        if isinstance(event, events.Updated):
            if self._is_live and event.tool_call:
                job.doing = job.words.tool_line(event.tool_call)
        elif isinstance(event, events.Waiting):
            job.doing = f"waiting for {event.awaited}"
        elif line := job.words.event_line(event):
            self._warn(line, f"{wording.label(cell)}: ")

    def notice(self, notice: events.Notice) -> None:
        self._warn(TerseProgress().event_line(notice) or "")

    def _warn(self, line: str, source: str = "") -> None:
        """Many jobs meet the same denial or notice, so each is shown once."""
        if line not in self._warnings and len(self._warnings) < MAX_WARNINGS:
            self._warnings.add(line)
            note(source + line)
            if len(self._warnings) == MAX_WARNINGS:
                note("Further denials and notices are not shown; see `contenox job watch JOB`.")
