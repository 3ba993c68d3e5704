"""A batch's job on a Dask worker, which shares no disk with the client.

The worker unpacks the task's folder, runs an ordinary job on it with its own declared agent and
its own keys, and sends the job's record back.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from agenthost.batches.places import try_planning
from agenthost.errors import HostError
from agenthost.history.history import open_history, size_limit
from agenthost.history.record import Record
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Sink
from agenthost.jobs.course import Course
from agenthost.jobs.job import Job
from agenthost.jobs.run import run_job
from agenthost.launch.relocation import Relocation
from agenthost.patches.parcel import Parcel
from agenthost.state.result import Failure, Result, failure_of
from agenthost.version import VERSION
from agentregistry import RegistryError, state_folder
from libacp import background_tasks
from libacp.toolkit import temporary_folder

ROOT_IN_TRANSIT = Path("/.contenox-task")
"""In a job on its way to a worker, this stands for the task's folder, wherever that will be."""
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Order:
    """A job for a worker. `attachments` has the content of each of the job's files."""

    job: Job
    timeout: float | None
    attachments: Sequence[bytes]


@dataclass(frozen=True)
class Delivery:
    """What comes back: the files of the job's record, or else why it has none."""

    files: Mapping[str, bytes]
    refusal: Failure | None = None
    agent_was_started: bool = False


def relocated(job: Job, relocation: Relocation) -> Job:
    """The job for the same task in a folder on another machine."""
    policy = relocation.policy(job.policy)
    policy.file = None  # A sandbox would protect that file, which is not on the worker.
    return replace(
        job,
        cwd=relocation.of(job.cwd or Path()),
        files=list(map(relocation.of, job.files)),
        hide=list(map(relocation.of, job.hide)),
        policy=policy,
    )


def objection_to(samples: Sequence[Job], version: str) -> str | None:
    """Why this worker could not run jobs like these, if it could not."""
    if version != VERSION:
        return f"it has Contenox {VERSION}; install {version} there"
    try:
        with temporary_folder() as folder:
            for job in samples:
                try_planning(replace(job, cwd=folder, files=(), hide=()))
    except (HostError, RegistryError) as error:
        return str(error)
    return None


def keep(parcel: Parcel) -> Parcel:
    """As a task's result, a parcel is sent again if its worker is lost. Scattered data is not."""
    return parcel


def fulfil(order: Order, parcel: Parcel) -> Delivery:
    """The Dask task. It runs in one of the worker's threads."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def is_unwanted() -> bool:
        """Dask cannot stop a running task, even if it has given the task to another worker."""
        return task.state == "cancelled" or worker.status.name in ("closing", "closed")

    try:
        with temporary_folder() as folder:
            job = _settled_in(folder, order, parcel)
            course = Course(job, _Unwatched(), Control(order.timeout))
            result = anyio.run(partial(_run, course, is_unwanted))
            return _delivery_of(result, course.conversation.started)
    except (HostError, RegistryError) as error:
        return Delivery({}, failure_of(error))


def _settled_in(folder: Path, order: Order, parcel: Parcel) -> Job:
    root = parcel.unpack(folder / "task")
    job = relocated(order.job, Relocation(ROOT_IN_TRANSIT, root))
    assert job.cwd is not None
    job.cwd.mkdir(parents=True, exist_ok=True)  # git has no empty folders.
    files = list(job.files)
    for number, (path, content) in enumerate(zip(job.files, order.attachments, strict=True)):
        if not (path.is_relative_to(root) and path.is_file()):
            files[number] = folder / f"attachment-{number}" / path.name
            files[number].parent.mkdir()
            files[number].write_bytes(content)
    # If this worker dies, the record that it leaves must not be kept for the batch's name.
    return replace(job, files=files, batch={**(job.batch or {}), "name": None})


async def _run(course: Course, is_cancelled: Callable[[], bool]) -> Result:
    async def stop_if_cancelled() -> None:
        while not is_cancelled():  # noqa: ASYNC110 (Dask has no event for this)
            await anyio.sleep(_POLL_SECONDS)
        course.control.stop(Failure("interrupted", "the job was cancelled"))

    async with background_tasks() as tasks:
        tasks.start_soon(stop_if_cancelled)
        return await run_job(course)


def _delivery_of(result: Result, agent_was_started: bool) -> Delivery:
    if result.job_id is None:
        return Delivery({}, result.error, agent_was_started)
    record = Record(state_folder(), result.job_id)
    files = record.export()
    with open_history() as history:
        history.remove(record)
        history.tidy(Path(os.sep))
        history.prune(size_limit())
    return Delivery(files, None, agent_was_started)


class _Unwatched(Sink):
    needs_text = False
