"""The result of a batch: one `Cell` for each combination of task, agent and attempt."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agenthost.checks.runs import NOT_STARTED
from agenthost.history.record import Record
from agenthost.history.stored_result import result_in, stored_form
from agenthost.state.result import Failure, Result
from agenthost.state.verdicts import TestChanges, Word
from agentregistry import StorageError

_NOT_THE_TASKS_FAULT = (
    *("usage", "internal_error"),
    *("agent_failed", "agent_error", "login_required", "empty_turn"),
)


@dataclass(frozen=True)
class Tally:
    """What one job, or several together, took and changed. `costs` are by currency."""

    seconds: float = 0
    tokens: int = 0
    costs: Counter[str] = field(default_factory=Counter)
    files: int = 0
    lines_added: int = 0
    lines_removed: int = 0
    tests: Counter[str] = field(default_factory=Counter)
    """The length of each list of `TestChanges` that is not empty."""

    @classmethod
    def of(cls, result: Result) -> "Tally":
        files = result.changes.files if result.changes else ()
        cost = result.usage.cost if result.usage else None
        return cls(
            result.seconds or 0,
            result.tokens.input + result.tokens.output if result.tokens else 0,
            Counter({cost.currency: cost.amount} if cost else {}),
            len(files),
            sum(file.lines_added for file in files),
            sum(file.lines_removed for file in files),
            +Counter({what: len(ids) for what, ids in vars(result.tests or TestChanges()).items()}),
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: own + getattr(other, name) for name, own in vars(self).items()})


@dataclass(eq=False)
class Cell:
    """One task, given to one agent, once. `attempt` counts from 1.

    `state` is `waiting`, `running`, and then `passed`, `failed` or `cancelled`; or `skipped`, if
    its job never began. `verdict` is its job's. A cell holds little, so that a large batch stays
    small in memory: `result` reads the rest from the history.
    """

    task: str
    agent: str
    attempt: int
    state: str = "waiting"
    job_id: str | None = None
    error: Failure | None = None
    applied: bool = False
    branch: str | None = None
    verdict: Word | None = None
    could_not_run: bool = False
    """Whether it failed for a reason that says nothing of the task, such as a missing login."""
    _state_folder: Path = field(default=Path(), repr=False)
    _tally: Tally = field(default=Tally(), repr=False)

    @property
    def ok(self) -> bool:
        return self.state == "passed"

    @property
    def solves_its_task(self) -> bool:
        """Whether its patch is applied, or it succeeded with any verdict but `unchanged`."""
        return (self.ok and self.verdict != "unchanged") or self.applied

    def result(self) -> Result:
        """Its job's result. If that job has been removed, only the id and the error are left."""
        try:
            found = result_in(record) if (record := record_of_cell(self)) else Result(self.agent)
        except StorageError:
            found = Result(self.agent, job_id=self.job_id)
        return replace(found, error=self.error)

    def as_json(self) -> dict[str, Any]:
        return {**self.result().as_json(), "task": self.task, "attempt": self.attempt}


@dataclass(frozen=True)
class BatchResult:
    """The cells of a batch, by task, then attempt, then agent."""

    name: str | None
    cells: Sequence[Cell]

    @property
    def ok(self) -> bool:
        """Whether each task has a job that succeeded."""
        return not any(unsolved(self.cells))

    def as_json(self) -> dict[str, Any]:
        """What `contenox batch --json` prints."""
        return {"name": self.name, "jobs": [cell.as_json() for cell in self.cells]}


def end_cell(cell: Cell, result: Result, state_folder: Path) -> None:
    cell.job_id, cell.error = result.job_id, result.error
    cell._state_folder, cell._tally = state_folder, Tally.of(result)
    cell.applied = bool(result.changes and result.changes.files and result.changes.applied)
    cell.branch = result.changes.branch if result.changes else None
    cell.verdict, cell.could_not_run = result.verdict, _could_not_run(result)
    cell.state = _state_after(result.error)


def _state_after(error: Failure | None) -> str:
    if error is None:
        return "passed"
    return "cancelled" if error.kind == "interrupted" else "failed"


def _could_not_run(result: Result) -> bool:
    if result.error and result.error.kind == "verify_failed":
        return any({check.before, check.exit_code} <= NOT_STARTED for check in result.checks)
    return result.error is not None and result.error.kind in _NOT_THE_TASKS_FAULT


def fail_cell(cell: Cell, failure: Failure) -> None:
    """Fail a job after its end. Its record says so too, so that a later run tries it again."""
    cell.state, cell.error = "failed", failure
    with suppress(StorageError):
        if record := record_of_cell(cell):
            record.save_result(stored_form(cell.result()))


def skip_cell(cell: Cell, why: Failure) -> None:
    """Mark a cell as skipped. If an earlier run of the batch gave it a result, it keeps that."""
    if cell.job_id is None:
        cell.state, cell.error = "skipped", why
    else:
        cell.state = _state_after(cell.error)


def record_of_cell(cell: Cell) -> Record | None:
    """Open the record of a cell's job. It is not kept, since a `Record` caches what it reads."""
    return Record(cell._state_folder, cell.job_id) if cell.job_id else None


def tally(cells: Iterable[Cell]) -> Tally:
    return sum((cell._tally for cell in cells), Tally())


def unsolved(cells: Sequence[Cell]) -> Iterator[str]:
    """The tasks that no job has solved."""
    solved = {cell.task for cell in cells if cell.solves_its_task}
    return (task for task in dict.fromkeys(cell.task for cell in cells) if task not in solved)
