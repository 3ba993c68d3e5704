"""Sending a batch's jobs to a Dask cluster. Dask schedules them, and reruns a lost worker's."""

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
from agenthost.jobs.workplace import origin_of
from agenthost.launch.relocation import Relocation
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.git import in_thread
from agenthost.patches.parcel import Parcel
from agenthost.patches.repository import Repository, home_of
from agenthost.patches.watch import Watch
from agenthost.secrets import Secrets
from agenthost.state import events
from agenthost.state.changes import some_of
from agenthost.state.result import Failure, Result, failure_of
from agenthost.version import VERSION
from agentregistry import RegistryError, state_folder
from agentregistry.toolkit import Bell
from libacp.toolkit import temporary_folder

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
    # A start state is large on purpose: see `worker.keep`.
    warnings.filterwarnings("ignore", "Sending large graph", module="distributed")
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


class Cluster:
    """A `Place`. Dask's client blocks, so each call to it goes through a thread."""

    descriptors_per_job = 3

    def __init__(self, client: Any, tell: Callable[[events.Notice], None]) -> None:
        self._client, self._tell = client, tell
        self._parcels: defaultdict[str, dict[bool, Any]] = defaultdict(dict)
        """Each task's start state, as a Dask future. An isolated job's lacks the `.env` files."""
        self._packing = anyio.Lock()
        self._had_threads, self._counted_at = True, time.monotonic()

    async def prepare(self, samples: Sequence[Job]) -> int:
        for job in samples:
            require_attachments(job)
            if not isinstance(job.agent, str):
                raise BadRequest("a worker runs its own declared agents; give an agent's name")
            if job.add_dir:
                raise BadRequest("only a task's own folder is sent to a worker; add no other")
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
        assert job.cwd is not None and job.batch is not None
        began, origin = time.monotonic(), await in_thread(partial(origin_of, job.cwd))
        job = replace(job, batch={**job.batch, "on_cluster": True})
        with ExitStack() as stack:
            # The job is in our history from now on, so that `job list` and `job cancel` find it.
            record, bell = await in_thread(partial(_add_record, job, origin, stack))
            failure: Failure | None = Failure("interrupted", "the job was cancelled")
            try:
                failure = await self._delegate(job, origin, record, bell, sink, control)
            except (HostError, RegistryError) as error:
                failure = failure_of(error)
            finally:
                with anyio.CancelScope(shield=True):
                    seconds = round(time.monotonic() - began, 3)
                    on_result(await in_thread(partial(_close_record, record, failure, seconds)))

    def forget(self, task: str) -> None:
        """Dask frees a result when the last future for it is gone."""
        self._parcels.pop(task, None)

    async def _count_threads(self) -> int:
        """With no worker, Dask waits for one without a word, so tell the user."""
        self._counted_at = time.monotonic()
        threads = int(sum((await _ask(self._client.nthreads)).values()))
        if self._had_threads and not threads:
            self._tell(events.Notice("the scheduler has no worker; waiting for one"))
        self._had_threads = threads > 0
        return threads

    async def _delegate(
        self,
        job: Job,
        origin: Repository | Path,
        record: Record,
        bell: Bell,
        sink: Sink,
        control: Control,
    ) -> Failure | None:
        """Fill the record with a worker's. Returns why that did not come about, if it did not."""
        sink.note(events.Waiting("a worker"))
        parcel = await self._parcel_for(job, origin, sink)
        attachments = await in_thread(lambda: [path.read_bytes() for path in job.files])
        moved = worker.relocated(job, Relocation(_root_of(origin), worker.ROOT_IN_TRANSIT))
        order = worker.Order(moved, control.timeout, attachments)
        key = f"contenox-job-{record.id}"
        future = await _ask(
            partial(self._client.submit, partial(worker.fulfil, order), parcel, key=key)
        )
        try:
            while not future.done():
                if control.failure or bell.has_rung():
                    return control.failure or Failure("interrupted", "the job was cancelled")
                if time.monotonic() - self._counted_at > _COUNT_SECONDS:
                    await self._count_threads()
                await anyio.sleep(POLL_SECONDS)
            delivery: worker.Delivery = await _ask(future.result)
        finally:
            future.release()
        if delivery.agent_was_started:
            sink.note(events.Starting(Secrets()))
        if delivery.files:
            await in_thread(partial(record.take_in, delivery.files))
            _retell(record, sink)
        return delivery.refusal

    async def _parcel_for(self, job: Job, origin: Repository | Path, sink: Sink) -> Any:
        assert job.batch is not None
        async with self._packing:
            parcels = self._parcels[job.batch["task"]]
            if job.isolate not in parcels:
                parcel = await in_thread(partial(_pack, origin, isolated=job.isolate))
                if parcel.left_out:
                    why = "too large, unreadable or otherwise beyond git"
                    sink.note(events.Notice(f"not sent, being {why}: {some_of(parcel.left_out)}"))
                key = f"contenox-start-{new_job_id()}"
                submit = partial(self._client.submit, partial(worker.keep, parcel), key=key)
                parcels[job.isolate] = await _ask(submit)
            return parcels[job.isolate]


async def _ask(call: Callable[[], T]) -> T:
    """Dask has no root error, and also raises whatever a task raised."""
    try:
        return await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
    except Exception as error:
        raise AgentFailed(f"the cluster failed: {error!s:.500}; see its logs") from error


def _root_of(origin: Repository | Path) -> Path:
    return origin if isinstance(origin, Path) else origin.root


def _pack(origin: Repository | Path, *, isolated: bool) -> Parcel:
    # The cache keeps the uncommitted files as they were, which a later merge of the patch needs.
    cache = SnapshotCache(state_folder(), key_of(_root_of(origin)))
    with cache.in_use(), temporary_folder(parent=state_folder()) as folder:
        outputs = [state_folder().resolve()]
        return Parcel.of(Watch.begin(folder, origin, cache, outputs, copy=False, isolated=isolated))


def _add_record(job: Job, origin: Repository | Path, stack: ExitStack) -> tuple[Record, Bell]:
    assert job.cwd is not None
    job_id = new_job_id()
    facts = facts_of(job, job.cwd, _root_of(origin), job_id, Secrets().mask)
    with open_history() as history:
        return history.add(job_id, facts, home_of(job.cwd), stack, queued=False)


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
