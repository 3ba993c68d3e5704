"""Sending a batch's jobs to a Dask cluster. Dask schedules them, and reruns a lost worker's."""

import logging
import time
import warnings
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio

from agenthost.batches import worker
from agenthost.batches.dask_variables import without_dasks_variables
from agenthost.errors import AgentFailed, BadRequest, HostError
from agenthost.history.event_log import read_events
from agenthost.history.history import new_job_id, open_history
from agenthost.history.record import Record
from agenthost.history.replay import POLL_SECONDS, Replay
from agenthost.history.stored_result import outline_of, stored_form
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Sink
from agenthost.jobs.job import Job
from agenthost.jobs.plan import require_attachments
from agenthost.jobs.record_writer import facts_of
from agenthost.patches.git import on_disk
from agenthost.patches.packed_folder import PackedFolder
from agenthost.patches.repository import home_of
from agenthost.secrets import Secrets
from agenthost.state import events
from agenthost.state.changes import some_of
from agenthost.state.result import CANCELLED, Failure, Result, failure_of
from agenthost.version import VERSION
from agenthost.workplaces.opening import folder_as_it_is
from agenthost.workplaces.relocation import Relocation
from agenthost.workplaces.terms import Terms, absolute
from agentregistry import RegistryError, state_folder
from agentregistry.toolkit import StopPipe

log = logging.getLogger(__name__)

T = TypeVar("T")

CONNECT_SECONDS = 10
_COUNT_SECONDS = 3
_INSTALL = "Install `contenox-cli[cluster]` for the scheduler and for each worker."


@asynccontextmanager
async def connect_cluster(
    address: str, tell: Callable[[events.Notice], None]
) -> AsyncIterator["Cluster"]:
    try:
        from distributed import Client
    except ImportError as error:
        raise BadRequest("a cluster needs Dask; install `contenox-cli[cluster]`") from error
    # Dask takes an empty address as an order to start a cluster of its own.
    if not address.strip():
        raise BadRequest("the scheduler's address is empty; give one, such as tls://HOST:8786")
    # A start state is large on purpose: see `worker.hold`.
    warnings.filterwarnings("ignore", "Sending large graph", module="distributed")
    logging.getLogger("distributed.client").addFilter(_is_no_error)
    connect = partial(Client, address, timeout=CONNECT_SECONDS, set_as_default=False)
    try:
        client = await anyio.to_thread.run_sync(connect, abandon_on_cancel=True)
    except Exception as error:
        problem = f"cannot reach a Dask scheduler at {address}: {error}"
        raise BadRequest(f"{problem}. Check the address, and that it is running.") from error
    try:
        yield Cluster(client, tell)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(client.close)


def _is_no_error(record: logging.LogRecord) -> bool:
    """Dask's client logs a traceback for a lost scheduler, which we report ourselves."""
    if record.levelno >= logging.ERROR:
        log.debug("Dask: %s", record.getMessage(), exc_info=record.exc_info)
    return record.levelno < logging.ERROR


class Cluster:
    """A `Backend`. Dask's client blocks, so each call to it goes through a thread."""

    descriptors_per_job = 3

    def __init__(self, client: Any, tell: Callable[[events.Notice], None]) -> None:
        self._client, self._tell = client, tell
        self._packed: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """Each task's start state, as a Dask future, for each kind of workplace."""
        self._packing = anyio.Lock()
        self._had_threads, self._counted_at = True, time.monotonic()
        self._most_threads, self._grew = 0, anyio.Event()

    async def prepare(self, samples: Sequence[Job]) -> int:
        for job in samples:
            require_attachments(job)
            if not isinstance(job.agent, str):
                raise BadRequest("a worker runs its own declared agents; give an agent's name")
            _require_one_folder(job)
        while not (threads := await self._count_threads()):  # noqa: ASYNC110
            await anyio.sleep(10 * POLL_SECONDS)
        check = partial(self._client.run, worker.objection_to, samples, VERSION, on_error="return")
        for address, objection in (await _ask(check)).items():
            if isinstance(objection, Exception):
                objection = f"{objection!r}. {_INSTALL}"
            if objection:
                raise BadRequest(f"the worker {address} cannot run these jobs: {objection}")
        return threads

    async def run(
        self, job: Job, sink: Sink, control: Control, on_result: Callable[[Result], None]
    ) -> None:
        assert job.batch is not None
        _require_one_folder(job)  # A task's project file may have added another.
        began, terms = time.monotonic(), await on_disk(partial(_terms_of, job))
        job = replace(job, batch={**job.batch, "on_cluster": True})
        with ExitStack() as stack:
            # The job is in our history from now on, so that `job list` and `job cancel` find it.
            record, stop_pipe = await on_disk(partial(_add_record, job, terms, stack))
            failure: Failure | None = CANCELLED
            try:
                failure = await self._delegate(job, terms, record, stop_pipe, sink, control)
            except (HostError, RegistryError) as error:
                failure = failure_of(error)
            finally:
                with anyio.CancelScope(shield=True):
                    seconds = round(time.monotonic() - began, 3)
                    on_result(await on_disk(partial(_close_record, record, failure, seconds)))

    async def room_for_more_than(self, jobs: int) -> int:
        """Wait for more threads. The jobs that are waiting for their results do the counting."""
        while self._most_threads <= jobs:
            await self._grew.wait()
        return self._most_threads

    def forget(self, task: str) -> None:
        """Dask frees a result when the last future for it is gone."""
        self._packed.pop(task, None)

    async def _count_threads(self) -> int:
        """Count the workers' threads. If there are none, tell the user, as Dask waits silently."""
        self._counted_at = time.monotonic()
        threads = int(sum((await _ask(self._client.nthreads)).values()))
        if self._had_threads and not threads:
            self._tell(events.Notice("the scheduler has no worker; waiting for one"))
        self._had_threads = threads > 0
        if threads > self._most_threads:
            self._grew.set()
            self._most_threads, self._grew = threads, anyio.Event()
        return threads

    async def _delegate(
        self,
        job: Job,
        terms: Terms,
        record: Record,
        stop_pipe: StopPipe,
        sink: Sink,
        control: Control,
    ) -> Failure | None:
        """Run the job on a worker, and fill `record` from there. Returns why not, if that fails."""
        sink.note(events.Waiting("a worker"))
        packed = await self._packed_for(job, terms, sink)
        attachments = await on_disk(lambda: [path.read_bytes() for path in job.options.files])
        moved = worker.relocated(job, Relocation(terms.root, worker.ROOT_IN_TRANSIT))
        task = partial(
            without_dasks_variables, worker.run_remote_job, worker.RemoteJob(moved, attachments)
        )
        key = f"contenox-job-{record.id}"
        future = await _ask(partial(self._client.submit, task, packed, key=key))
        try:
            while not future.done():
                if control.failure or stop_pipe.was_signalled():
                    return control.failure or CANCELLED
                if time.monotonic() - self._counted_at > _COUNT_SECONDS:
                    await self._count_threads()
                await anyio.sleep(POLL_SECONDS)
            answer: worker.RemoteResult = await _ask(future.result)
        finally:
            future.release()
        if answer.agent_was_started:
            sink.note(events.Starting(Secrets()))
        if answer.files:
            await on_disk(partial(record.take_in, answer.files))
            _retell(record, sink)
        return answer.refusal

    async def _packed_for(self, job: Job, terms: Terms, sink: Sink) -> Any:
        assert job.batch is not None
        async with self._packing:
            futures = self._packed[job.batch["task"]]
            if terms.kind not in futures:
                packed = await on_disk(partial(_pack, terms))
                if packed.left_out:
                    why = "too large, unreadable or otherwise beyond git"
                    sink.note(events.Notice(f"not sent, being {why}: {some_of(packed.left_out)}"))
                key = f"contenox-start-{new_job_id()}"
                submit = partial(self._client.submit, partial(worker.hold, packed), key=key)
                futures[terms.kind] = await _ask(submit)
            return futures[terms.kind]


async def _ask(call: Callable[[], T]) -> T:
    """Call Dask in a thread. It can raise any exception, so each becomes `AgentFailed`."""
    try:
        return await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
    except Exception as error:
        why = f"{error!s:.500}".partition("\n")[0].rstrip(".")
        problem = f"the cluster failed: {why}. Check that its scheduler runs, and read its logs."
        raise AgentFailed(problem) from error


def _require_one_folder(job: Job) -> None:
    if job.options.add_dir:
        raise BadRequest("only a task's own folder is sent to a worker; add no other")


def _terms_of(job: Job) -> Terms:
    options, cwd = job.options, job.options.cwd or Path()
    terms = Terms(options.kind, cwd, None, absolute(options.hide), options.set_up, options.checks)
    return terms.denying_as(job.policy).begun_in(cwd)


def _pack(terms: Terms) -> PackedFolder:
    # The cache keeps the uncommitted files as they were, which a later merge of the patch needs.
    with folder_as_it_is(terms, state_folder()) as baseline:
        return PackedFolder.of(baseline)


def _add_record(job: Job, terms: Terms, stack: ExitStack) -> tuple[Record, StopPipe]:
    job_id, cwd = new_job_id(), job.options.cwd or Path()
    facts = facts_of(job, cwd, terms, job_id, Secrets().mask)
    with open_history() as history:
        return history.add(job_id, facts, home_of(cwd), stack, queued=False)


def _close_record(record: Record, failure: Failure | None, seconds: float) -> Result:
    if record.result is None:
        cwd = Path(record.facts.cwd)
        ended = Result(
            record.facts.agent, error=failure, job_id=record.id, cwd=cwd, seconds=seconds
        )
        record.save_result(stored_form(ended))
    with open_history() as history:
        history.close(record)
    return outline_of(record)


def _retell(record: Record, sink: Sink) -> None:
    """Pass on what the job's own sink would have been told, such as denials."""
    replay = Replay()
    for line in read_events(record.events_file):
        if line["type"] != "update" and (event := replay.take(line)):
            sink.note(event)
