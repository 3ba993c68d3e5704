"""Runs a batch: decides which job goes next, which are skipped, and whose patch lands."""

import logging
import resource
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import product
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from agenthost.batches.backends import Backend, ThisMachine
from agenthost.batches.cells import (
    BatchResult,
    Cell,
    end_cell,
    fail_cell,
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
from agenthost.batches.landing import Destination, land_best, take_over
from agenthost.batches.tasks import Task
from agenthost.errors import BadRequest, HostError
from agenthost.history.history import open_history, size_limit
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Sink
from agenthost.jobs.job import Job
from agenthost.jobs.notices import log_notice
from agenthost.jobs.recovery import recover
from agenthost.jobs.values import LINES
from agenthost.patches.git import on_disk, unusable
from agenthost.state import events
from agenthost.state.result import Failure, Result, failure_of, unexpected
from agentregistry import RegistryError, StorageError, state_folder
from agentregistry.toolkit import check_name, exclusive
from libacp import background_tasks

MAX_CELLS = 100_000
MAX_PARALLEL = 256
_OWN_DESCRIPTORS = 32

_BEATEN = Failure("interrupted", "another job of its task succeeded first")
_APPLIED_BEFORE = Failure("interrupted", "a patch for its task is applied already")
_STOPPED = Failure("interrupted", "the batch was stopped")

log = logging.getLogger("agenthost")


class BatchListener:
    """Receives a call each time that a job of the batch starts or ends, and each of its events."""

    def changed(self, cell: Cell) -> None:
        """The cell has begun, has ended, or was skipped."""

    def event(self, cell: Cell, event: events.Event) -> None:
        """One of a running job's events."""

    def notice(self, notice: events.Notice) -> None:
        """A notice about the batch as a whole, and not about one job."""
        log_notice(notice)


class Batch:
    """Gives each task to each agent. `jobs` has one job for each agent, with all but the task.

    `result` is complete after `run`, even if that was cancelled.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        tasks: Sequence[Task],
        listener: BatchListener,
        *,
        attempts: int = 1,
        first: bool = False,
        apply: bool = False,
        parallel: int | None = None,
        name: str | None = None,
        scheduler: str | None = None,
    ) -> None:
        _refuse_mistakes(jobs, len(tasks), attempts, parallel)
        self._jobs = {job.agent_name: job for job in jobs}
        self._attached = {job.agent_name: digest_of_attachments(job) for job in jobs}
        self._tasks = {task.id: task for task in tasks}
        self._with_project: dict[tuple[str, str], Job] = {}
        """By task and agent, the jobs that have taken defaults from their task's project file."""
        self._any_task_verifies = any(task.verify for task in tasks)
        options = jobs[0].options
        commits = any(job.options.commits for job in jobs)
        self._destinations: list[Destination] = []
        # A commit runs the repository's filters, so no agent's patch may be in its folder yet.
        if commits:
            self._destinations.append(
                Destination("commit", options.branch, timeout=options.timeout)
            )
        if apply:
            self._destinations.append(Destination("apply", timeout=options.timeout))
        self._listener, self._first, self._lands = listener, first, apply or commits
        self._parallel, self._scheduler = parallel, scheduler
        self._state_folder = state_folder()
        self._name = name if name is None else check_name(name)
        self._cells_of = {
            task.id: [
                Cell(task.id, agent, attempt)
                for attempt, agent in product(range(1, attempts + 1), self._jobs)
            ]
            for task in tasks
        }
        self.result = BatchResult(name, [c for cells in self._cells_of.values() for c in cells])
        self.began = False
        """False if the batch was refused, or was stopped before it could start a job."""
        self._unended = Counter[str]()
        self._running: dict[Cell, Control] = {}
        self._passed: defaultdict[str, list[Cell]] = defaultdict(list)
        """Each task's jobs that have passed, in the order in which they ended."""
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
            if any(job.options.project for job in self._jobs.values()):
                from agenthost.batches.project_files import jobs_with_projects

                given = self._jobs.values(), self._tasks.values()
                self._with_project = await on_disk(partial(jobs_with_projects, *given))
            backend = await stack.enter_async_context(self._backend())
            samples = self.result.cells[: len(self._jobs)]
            suggested = await backend.prepare([self._job_for(cell) for cell in samples])
            parallel = _at_once(self._parallel, suggested, backend.descriptors_per_job)
            for notice in await on_disk(self._look_back):
                self._listener.notice(notice)
            await self._run_cells(backend, parallel)
            for destination in self._destinations:
                for task in self._tasks:
                    await self._land_one(task, destination)
            await on_disk(partial(_prune, limit))

    @asynccontextmanager
    async def _backend(self) -> AsyncIterator[Backend]:
        if self._scheduler is None:
            yield ThisMachine()
            return
        from agenthost.batches.cluster import connect_cluster

        async with connect_cluster(self._scheduler, self._listener.notice) as cluster:
            yield cluster

    def _own_job(self, cell: Cell) -> Job:
        return self._with_project.get((cell.task, cell.agent)) or self._jobs[cell.agent]

    def _job_for(self, cell: Cell) -> Job:
        job, task = self._own_job(cell), self._tasks[cell.task]
        cwd, verify = Path(task.cwd or "."), LINES.read(task.verify or job.options.verify)
        options = replace(job.options, cwd=cwd, verify=verify, copy=not job.options.isolate)
        options = replace(options, commit=False, branch=None)  # The batch picks what to commit.
        if self._any_task_verifies:  # These options were meant for the tasks that have a check.
            judging = {"retries", "verify_once", "tests", "accept"}
            options = replace(options, defaulted=options.defaulted | judging)
        job = replace(job, prompt=task.prompt or "", options=options)
        place = place_in_batch(self._name, cell, job, self._attached[cell.agent])
        return replace(job, batch=place | {"will_apply": self._lands})

    def _look_back(self) -> list[events.Notice]:
        """Finish the records of jobs that died, and take over an earlier run's results."""
        cells = {key_of(self._name, cell): cell for cell in self.result.cells if self._name}
        outdated = 0
        with open_history() as history:
            notices = recover(history, Path.cwd())
            for key, record in latest_jobs(history, cells).items() if cells else ():
                work = (self._job_for(cell := cells[key]).batch or {})["work"]
                record.set_superseded(record.batch["work"] != work)
                if record.is_superseded:
                    outdated += 1
                    continue
                with suppress(StorageError):
                    take_over(cell, record)
        if outdated:
            problem = f"{outdated:,} of this batch's earlier jobs had another prompt, folder or"
            notices.append(events.Notice(f"{problem} check, so they do not count"))
        if done := [cell for cell in self.result.cells if cell.solves_its_task]:
            applied = sum(cell.applied for cell in done)
            told = f"jobs done in an earlier run: {len(done):,}; patches applied then: {applied:,}"
            notices.append(events.Notice(told))
        return notices

    async def _run_cells(self, backend: Backend, parallel: int) -> None:
        self.began = True
        for cell in self.result.cells:
            if cell.solves_its_task:
                self._passed[cell.task].append(cell)
            else:
                cell.state = "waiting"
        waiting = [cell for cell in self.result.cells if cell.state == "waiting"]
        # If the same few folders kept failing first, the agent would be given up in every run.
        waiting.sort(key=lambda cell: cell.job_id is not None)
        self._unended.update(cell.task for cell in waiting)
        queue = iter(waiting)
        try:
            async with background_tasks() as watching, anyio.create_task_group() as lanes:
                for _ in range(min(parallel, len(waiting))):
                    lanes.start_soon(self._work_through, queue, backend)
                if not self._parallel:
                    watching.start_soon(self._add_lanes, lanes, parallel, queue, backend)
        finally:
            for cell in (cell for cell in waiting if cell.state == "waiting"):
                skip_cell(cell, _STOPPED)

    async def _add_lanes(
        self, lanes: TaskGroup, count: int, queue: Iterator[Cell], backend: Backend
    ) -> None:
        """Run more jobs at once as the backend grows. `count` lanes were started at first."""
        room = count
        while True:
            room = await backend.room_for_more_than(room)
            while self._unended.total() and count < _at_once(
                None, room, backend.descriptors_per_job
            ):
                lanes.start_soon(self._work_through, queue, backend)
                count += 1

    async def _work_through(self, queue: Iterator[Cell], backend: Backend) -> None:
        """One lane: run cells from the shared queue, one after the other, until it is empty."""
        while True:
            await anyio.lowlevel.checkpoint()
            if (cell := next(queue, None)) is None:
                return
            await self._wait_if_giving_up(cell)
            if reason := self._reason_to_skip(cell):
                skip_cell(cell, reason)
                self._listener.changed(cell)
            else:
                await self._run_cell(cell, backend)
            self._unended[cell.task] -= 1
            if not self._unended[cell.task]:
                backend.forget(cell.task)

    async def _wait_if_giving_up(self, cell: Cell) -> None:
        """Before an agent that often failed to start is skipped, wait for its running jobs.

        Such failures come quickly, so a job that still runs may show that the agent works.
        """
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
        """Whether, under `first`, this job's verdict is the best possible, and ends its task."""
        if passed.verdict:
            once = self._own_job(passed).options.verify_once
            return self._first and passed.verdict == ("passed" if once else "verified")
        # With no check, an agent that does nothing passes, and is usually the first to.
        return self._first and bool(tally([passed]).files or not self._lands)

    async def _run_cell(self, cell: Cell, backend: Backend) -> None:
        sink = _CellSink(partial(self._listener.event, cell))
        control = self._running[cell] = Control(self._own_job(cell).options.timeout)
        cell.state, cell.job_id, cell.error, cell.verdict = "running", None, None, None
        self._listener.changed(cell)
        results = [Result(cell.agent, error=_STOPPED)]
        try:
            await backend.run(self._job_for(cell), sink, control, results.append)
        except (HostError, RegistryError, OSError) as error:
            failure = failure_of(unusable(error) if isinstance(error, OSError) else error)
            results.append(Result(cell.agent, error=failure))
        except Exception as error:
            log.exception("a job of the batch failed unexpectedly; the others go on")
            results.append(Result(cell.agent, error=unexpected(error)))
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
        self._listener.changed(cell)

    def _tell_notice(self, event: events.Event) -> None:
        if isinstance(event, events.Notice):
            self._listener.notice(event)

    async def _land_one(self, task: str, to: Destination) -> None:
        """Land the task's best patch. Among equal verdicts, `first` takes the quickest job."""
        passed = self._passed[task] if self._first else self._cells_of[task]
        if not (passed := [cell for cell in passed if cell.solves_its_task]):
            return
        refused = await land_best(passed, to, self._tell_notice)
        for cell, failure in refused.items():
            await on_disk(partial(fail_cell, cell, failure))
            self._listener.changed(cell)
        if not tally(passed).files:
            self._listener.notice(events.Notice(f"nothing to apply for {task!r}: no file changed"))


class _CellSink(Sink):
    """Passes one job's events to the listener, and notes how far its agent got.

    Nobody can be asked during a batch, and replies are read from the records afterwards.
    """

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


def _refuse_mistakes(jobs: Sequence[Job], tasks: int, attempts: int, parallel: int | None) -> None:
    names = Counter(job.agent_name for job in jobs)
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
