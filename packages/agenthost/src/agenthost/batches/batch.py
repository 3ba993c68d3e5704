"""Running a batch: which cell goes next, which are spared, and whose patch is applied."""

import logging
import resource
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from itertools import product
from pathlib import Path

import anyio

from agenthost.batches.cells import (
    BatchResult,
    Cell,
    end_cell,
    fail_cell,
    record_of_cell,
    skip_cell,
    tally,
)
from agenthost.batches.earlier_runs import (
    digest_of_attachments,
    key_of,
    latest_jobs,
    place_in_batch,
)
from agenthost.batches.false_starts import FalseStarts
from agenthost.batches.places import Place, ThisMachine
from agenthost.batches.tasks import Task
from agenthost.errors import BadRequest, HostError
from agenthost.history.history import open_history, size_limit
from agenthost.history.stored_result import outline_of
from agenthost.jobs.control import Control, check_timeout
from agenthost.jobs.conversation import Sink
from agenthost.jobs.job import Job
from agenthost.patches.git import in_thread, unusable
from agenthost.state import events
from agenthost.state.result import Failure, Result, failure_of
from agentregistry import RegistryError, StorageError, state_folder
from agentregistry.toolkit import check_name, exclusive

MAX_CELLS = 100_000
MAX_PARALLEL = 256
_OWN_DESCRIPTORS = 32

_BEATEN = Failure("interrupted", "another job of its task succeeded first")
_APPLIED_BEFORE = Failure("interrupted", "a patch for its task is applied already")
_STOPPED = Failure("interrupted", "the batch was stopped")

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class Entrant:
    """An agent with its options: a job that still lacks its task, and the time it may take."""

    job: Job
    timeout: float | None = None


class Onlooker:
    """Is told how a batch goes."""

    def changed(self, cell: Cell) -> None:
        """The cell has begun, has ended, or was skipped."""

    def event(self, cell: Cell, event: events.Event) -> None:
        """One of a running job's events."""

    def notice(self, notice: events.Notice) -> None:
        """About the batch as a whole."""
        log.warning("%s", notice.message, extra={"hint": notice.hint})


class Batch:
    """`result` is complete after `run`, also if that was cancelled."""

    def __init__(
        self,
        entrants: Sequence[Entrant],
        tasks: Sequence[Task],
        onlooker: Onlooker,
        *,
        attempts: int = 1,
        first: bool = False,
        apply: bool = False,
        parallel: int | None = None,
        name: str | None = None,
        scheduler: str | None = None,
    ) -> None:
        _refuse_mistakes(entrants, len(tasks), attempts, parallel)
        self._entrants = {entrant.job.agent_name: entrant for entrant in entrants}
        self._attached = {e.job.agent_name: digest_of_attachments(e.job) for e in entrants}
        self._tasks = {task.id: task for task in tasks}
        self._any_task_verifies = any(task.verify for task in tasks)
        self._onlooker, self._first, self._apply = onlooker, first, apply
        self._parallel, self._scheduler = parallel, scheduler
        self._state_folder = state_folder()
        self._name = name if name is None else check_name(name)
        self._cells_of = {
            task.id: [
                Cell(task.id, agent, attempt)
                for attempt, agent in product(range(1, attempts + 1), self._entrants)
            ]
            for task in tasks
        }
        self.result = BatchResult(name, [c for cells in self._cells_of.values() for c in cells])
        self.began = False
        """False if the batch was refused, or was stopped before it could start a job."""
        self._unended = Counter[str]()
        self._running: dict[Cell, Control] = {}
        self._passed: defaultdict[str, list[Cell]] = defaultdict(list)
        """For each task, in the order in which they ended."""
        self._false_starts = FalseStarts()
        self._one_ended: anyio.Event | None = None

    async def run(self) -> None:
        limit = size_limit()
        async with AsyncExitStack() as stack:
            if self._name is not None:
                lock = (
                    self._state_folder
                    / "locks"
                    / f"batch-{sha256(self._name.encode()).hexdigest()}"
                )
                busy = f"the batch {self._name!r} is running; wait for it, or use another name."
                stack.enter_context(exclusive(lock, busy))
            place = await stack.enter_async_context(self._place())
            samples = self.result.cells[: len(self._entrants)]
            suggested = await place.prepare([self._job_for(cell) for cell in samples])
            parallel = _at_once(self._parallel, suggested, place.descriptors_per_job)
            for notice in await in_thread(self._look_back):
                self._onlooker.notice(notice)
            await self._run_cells(place, parallel)
            for task in self._tasks if self._apply else ():
                await self._apply_one(task)
            await in_thread(partial(_prune, limit))

    @asynccontextmanager
    async def _place(self) -> AsyncIterator[Place]:
        if self._scheduler is None:
            yield ThisMachine()
            return
        from agenthost.batches.cluster import connect_cluster

        async with connect_cluster(self._scheduler, self._onlooker.notice) as cluster:
            yield cluster

    def _job_for(self, cell: Cell) -> Job:
        job, task = self._entrants[cell.agent].job, self._tasks[cell.task]
        job = replace(
            job,
            prompt=task.prompt or "",
            cwd=Path(task.cwd or "."),
            verify=task.verify or job.verify,
            copy=not job.isolate,
            apply=self._apply,
        )
        if self._any_task_verifies and not job.has_checks:
            job = replace(job, retries=0)  # They were meant for the tasks that have a check.
        return replace(job, batch=place_in_batch(self._name, cell, job, self._attached[cell.agent]))

    def _look_back(self) -> list[events.Notice]:
        """Finish the records of jobs that died, and take over an earlier run's results."""
        cells = {key_of(self._name, cell): cell for cell in self.result.cells if self._name}
        outdated = 0
        with open_history() as history:
            notices = history.tidy(Path.cwd())
            for key, record in latest_jobs(history, cells).items() if cells else ():
                if record.batch["work"] != (self._job_for(cell := cells[key]).batch or {})["work"]:
                    outdated += 1
                    continue
                with suppress(StorageError):
                    end_cell(cell, outline_of(record), self._state_folder)
        if outdated:
            problem = f"{outdated:,} of this batch's earlier jobs had another prompt, folder or"
            notices.append(events.Notice(f"{problem} check, so they do not count"))
        if done := [cell for cell in self.result.cells if cell.ok or cell.applied]:
            applied = sum(cell.applied for cell in done)
            told = f"jobs done in an earlier run: {len(done):,}; patches applied then: {applied:,}"
            notices.append(events.Notice(told))
        return notices

    async def _run_cells(self, place: Place, parallel: int) -> None:
        self.began = True
        for cell in self.result.cells:
            if cell.ok or cell.applied:
                self._passed[cell.task].append(cell)
            else:
                cell.state = "waiting"
        waiting = [cell for cell in self.result.cells if cell.state == "waiting"]
        # If the same few folders kept failing first, the agent would be given up in every run.
        waiting.sort(key=lambda cell: cell.job_id is not None)
        self._unended.update(cell.task for cell in waiting)
        queue = iter(waiting)
        try:
            async with anyio.create_task_group() as lanes:
                for _ in range(min(parallel, len(waiting))):
                    lanes.start_soon(self._work_through, queue, place)
        finally:
            for cell in (cell for cell in waiting if cell.state == "waiting"):
                skip_cell(cell, _STOPPED)

    async def _work_through(self, queue: Iterator[Cell], place: Place) -> None:
        while True:
            await anyio.lowlevel.checkpoint()
            if (cell := next(queue, None)) is None:
                return
            await self._wait_if_giving_up(cell)
            if reason := self._reason_to_skip(cell):
                skip_cell(cell, reason)
                self._onlooker.changed(cell)
            else:
                await self._run_cell(cell, place)
            self._unended[cell.task] -= 1
            if not self._unended[cell.task]:
                place.forget(cell.task)

    async def _wait_if_giving_up(self, cell: Cell) -> None:
        """False starts end quickly, so a job that is still running may prove the agent sound."""
        while self._false_starts.reason_to_skip(cell.agent, cell.task) and any(
            other.agent == cell.agent for other in self._running
        ):
            self._one_ended = self._one_ended or anyio.Event()
            await self._one_ended.wait()

    def _reason_to_skip(self, cell: Cell) -> Failure | None:
        if any(other.applied for other in self._passed[cell.task]):
            return _APPLIED_BEFORE
        if any(map(self._wins_race, self._passed[cell.task])):
            return _BEATEN
        return self._false_starts.reason_to_skip(cell.agent, cell.task)

    def _wins_race(self, passed: Cell) -> bool:
        """With no check, an agent that does nothing passes, and is usually the first to."""
        is_idle = self._apply and not (tally([passed]).files or self._job_for(passed).verify)
        return self._first and not is_idle

    async def _run_cell(self, cell: Cell, place: Place) -> None:
        sink = _CellSink(partial(self._onlooker.event, cell))
        control = self._running[cell] = Control(self._entrants[cell.agent].timeout)
        cell.state, cell.job_id, cell.error = "running", None, None
        self._onlooker.changed(cell)
        results = [Result(cell.agent, error=_STOPPED)]
        try:
            await place.run(self._job_for(cell), sink, control, results.append)
        except (HostError, RegistryError, OSError) as error:
            failure = failure_of(unusable(error) if isinstance(error, OSError) else error)
            results.append(Result(cell.agent, error=failure))
        except Exception as error:
            log.exception("a job of the batch failed unexpectedly; the others go on")
            results.append(Result(cell.agent, error=Failure("agent_failed", repr(error))))
        finally:
            del self._running[cell]
            self._end(cell, results[-1], sink)

    def _end(self, cell: Cell, result: Result, sink: "_CellSink") -> None:
        end_cell(cell, result, self._state_folder)
        if sink.agent_was_started:
            self._false_starts.note(cell.agent, cell.task, result.error, prompted=sink.prompted)
        if cell.ok:
            self._passed[cell.task].append(cell)
            for other, control in self._running.items() if self._wins_race(cell) else ():
                if other.task == cell.task:
                    control.stop(_BEATEN)
        if self._one_ended:
            self._one_ended.set()
            self._one_ended = None
        self._onlooker.changed(cell)

    async def _apply_one(self, task: str) -> None:
        """Take the winner of a race, or else the first cell that passed and whose patch fits."""
        if any(cell.applied for cell in self._cells_of[task]):
            return
        passed = self._passed[task] if self._first else [c for c in self._cells_of[task] if c.ok]
        refused: dict[Cell, Failure] = {}
        for cell in passed:
            if (record := record_of_cell(cell)) and tally([cell]).files:
                await anyio.lowlevel.checkpoint()
                try:
                    with anyio.CancelScope(shield=True):
                        await in_thread(record.apply_unreviewed)
                except (HostError, RegistryError) as error:
                    refused[cell] = Failure(
                        "apply_failed", str(error), hint=("see_patch", record.id)
                    )
                else:
                    cell.applied = True
                    return
        for cell, failure in refused.items():
            await in_thread(partial(fail_cell, cell, failure))
            self._onlooker.changed(cell)
        if passed and not refused:
            self._onlooker.notice(events.Notice(f"nothing to apply for {task!r}: no file changed"))


class _CellSink(Sink):
    """Nobody can be asked during a batch, and replies are read from the records afterwards."""

    needs_text = False
    agent_was_started = prompted = False

    def __init__(self, tell: Callable[[events.Event], None]) -> None:
        self._tell = tell

    async def update(self, event: events.Updated) -> None:
        self._tell(event)

    def note(self, event: events.Event) -> None:
        self.agent_was_started |= isinstance(event, events.Starting)
        self.prompted |= isinstance(event, events.Prompted)
        self._tell(event)


def _refuse_mistakes(
    entrants: Sequence[Entrant], tasks: int, attempts: int, parallel: int | None
) -> None:
    names = Counter(entrant.job.agent_name for entrant in entrants)
    if not names:
        raise BadRequest("a batch needs an agent", hint=("batch_agent",))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise BadRequest(f"{repeated[0]!r} is named twice", hint=("attempts",))
    if attempts < 1:
        raise BadRequest("the number of attempts must be 1 or more")
    if parallel is not None and not 1 <= parallel <= MAX_PARALLEL:
        raise BadRequest(f"the number of jobs at once must be from 1 to {MAX_PARALLEL}")
    if (cells := tasks * len(names) * attempts) > MAX_CELLS:
        raise BadRequest(f"{cells:,} jobs are past the limit of {MAX_CELLS:,}; split the batch")
    for entrant in entrants:
        check_timeout(entrant.timeout)


def _at_once(wanted: int | None, suggested: int, descriptors_per_job: int) -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    room = (limit - _OWN_DESCRIPTORS) // descriptors_per_job
    most = MAX_PARALLEL if limit == resource.RLIM_INFINITY else min(max(room, 1), MAX_PARALLEL)
    if wanted and wanted > most:
        problem = f"the limit of {limit:,} open files allows {most} jobs at once"
        raise BadRequest(f"{problem}; run fewer, or raise `ulimit -n`")
    return wanted or min(suggested, most)


def _prune(limit: int) -> None:
    with suppress(RegistryError), open_history() as history:
        history.prune(limit)
