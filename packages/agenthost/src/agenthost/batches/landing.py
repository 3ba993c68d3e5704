"""Lands one patch for each task of a batch: in its folder, or on a branch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import anyio

from agenthost.batches.cells import Cell, end_cell, record_of_cell, tally
from agenthost.history.history import open_history
from agenthost.history.record import Record
from agenthost.history.stored_result import outline_of
from agenthost.jobs.checked_landing import land_if_it_passes
from agenthost.jobs.commit import commit_if_it_passes
from agenthost.jobs.control import Control
from agenthost.state.events import Event
from agenthost.state.result import Failure
from agenthost.state.verdicts import BEST_FIRST
from agenthost.workplaces.landing import was_taken_out
from agentregistry import NotFoundError, StorageError


@dataclass(frozen=True)
class Destination:
    """Where each task's patch goes: into its folder, or onto a branch."""

    action: Literal["apply", "commit"]
    branch: str | None = None
    """For a commit, the branch's name, if not the default."""
    unseen: bool = True
    """Whether nobody has read the patches."""
    timeout: float | None = None
    """For running the checks again, where that is needed."""
    applied: list[Record] = field(default_factory=list)
    """The jobs of the batch whose patches are in their folders."""


async def land_best(
    cells: Sequence[Cell], to: Destination, tell: Callable[[Event], None]
) -> dict[Cell, Failure]:
    """Land the patch with the best verdict that fits. Among equals, take the first of `cells`.

    A patch that has landed already stays the choice. If none lands, this returns why for each.
    """
    refused: dict[Cell, Failure] = {}
    candidates = [cell for cell in cells if cell.solves_its_task and tally([cell]).files]
    chosen = [cell for cell in candidates if cell.applied or cell.branch] or candidates
    for cell in sorted(chosen, key=lambda cell: BEST_FIRST.index(cell.verdict or "passed")):
        await anyio.lowlevel.checkpoint()
        record = record_of_cell(cell)
        assert record is not None
        if (failure := await _land(cell, record, to, tell)) is None:
            return {}
        refused[cell] = replace(failure, hint=failure.hint or ("see_patch", record.id))
    return refused


async def _land(
    cell: Cell, record: Record, to: Destination, tell: Callable[[Event], None]
) -> Failure | None:
    control = Control(to.timeout)
    if to.action == "commit":
        if failure := await commit_if_it_passes(record, control, tell, branch=to.branch):
            return failure
        cell.branch = record.require_patch().changes.branch
        return None
    if not cell.applied:
        landing = land_if_it_passes(record, control, tell, unseen=to.unseen, beside=to.applied)
        if failure := await landing:
            return failure
        cell.applied = True
    to.applied.append(record)
    return None


def take_over(cell: Cell, record: Record) -> None:
    """Give a cell the outcome of an earlier run's job.

    The user may have discarded that job's patch since, and then it no longer counts as applied.
    """
    if record.saved_changes and was_taken_out(record.require_patch()):
        record.set_applied(False)
    end_cell(cell, outline_of(record), record.state_folder)


def saved_cells(name: str) -> Iterable[list[Cell]]:
    """For each task of a named batch, the latest job of each cell that is still in the history."""
    tasks: defaultdict[tuple[str, Path], dict[str, Cell]] = defaultdict(dict)
    with open_history() as history:
        for record in reversed(history.records()):
            with suppress(StorageError):
                place = record.batch
                if place.get("name") != name or record.is_live or record.is_superseded:
                    continue
                cell = Cell(place["task"], record.facts.agent, place["attempt"])
                take_over(cell, record)
                tasks[cell.task, record.facts.terms.root][place["cell"]] = cell
    if not tasks:
        raise NotFoundError(f"the history has no batch of the name {name!r}.", hint=("list_jobs",))
    return [list(cells.values()) for cells in tasks.values()]
