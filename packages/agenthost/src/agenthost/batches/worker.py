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

from agenthost.errors import HostError
from agenthost.history.history import open_history, size_limit
from agenthost.history.record import Record
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Unwatched
from agenthost.jobs.course import Course
from agenthost.jobs.job import Job
from agenthost.jobs.plan import plan_without_lock
from agenthost.jobs.recovery import recover
from agenthost.patches.packed_folder import PackedFolder
from agenthost.state.result import CANCELLED, Failure, Result, failure_of
from agenthost.version import VERSION
from agenthost.workplaces.relocation import Relocation
from agentregistry import RegistryError, state_folder
from libacp import background_tasks
from libacp.toolkit import temporary_folder

ROOT_IN_TRANSIT = Path("/.contenox-task")
"""In a job on its way to a worker, this stands for the task's folder, wherever that will be."""
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class RemoteJob:
    """A job for a worker. `attachments` has the content of each of the job's files."""

    job: Job
    attachments: Sequence[bytes]


@dataclass(frozen=True)
class RemoteResult:
    """What comes back: the files of the job's record, or else why it has none."""

    files: Mapping[str, bytes]
    refusal: Failure | None = None
    agent_was_started: bool = False


def relocated(job: Job, relocation: Relocation) -> Job:
    """The job for the same task in a folder on another machine."""
    policy = relocation.policy(job.policy)
    policy.file = None  # A sandbox would protect that file, which is not on the worker.
    options = replace(
        job.options,
        cwd=relocation.of(job.options.cwd or Path()),
        files=list(map(relocation.of, job.options.files)),
        hide=list(map(relocation.of, job.options.hide)),
        show=list(map(relocation.of, job.options.shown)),
    )
    return replace(job, options=options, policy=policy)


def objection_to(samples: Sequence[Job], version: str) -> str | None:
    """Why this worker could not run jobs like these, if it could not."""
    if version != VERSION:
        return f"it has Contenox {VERSION}; install {version} there"
    try:
        with temporary_folder() as folder:
            for job in samples:
                options = replace(job.options, cwd=folder, files=(), hide=(), show=())
                plan_without_lock(replace(job, options=options))
    except (HostError, RegistryError) as error:
        return str(error)
    return None


def hold(packed: PackedFolder) -> PackedFolder:
    """Return a task's files unchanged, so that Dask holds them as the result of a call.

    Dask recomputes such a result when its worker dies, but loses scattered data.
    """
    return packed


def run_remote_job(sent: RemoteJob, packed: PackedFolder) -> RemoteResult:
    """The Dask task. It runs in one of the worker's threads."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def is_unwanted() -> bool:
        """Dask cannot stop a running task, even if it has given the task to another worker."""
        return task.state == "cancelled" or worker.status.name in ("closing", "closed")

    try:
        with temporary_folder() as folder:
            job = _settled_in(folder, sent, packed)
            course = Course(job, Unwatched(), Control(job.options.timeout))
            result = anyio.run(partial(_run, course, is_unwanted))
            return _result_to_send(result, course.conversation.started)
    except (HostError, RegistryError) as error:
        return RemoteResult({}, failure_of(error))


def _settled_in(folder: Path, sent: RemoteJob, packed: PackedFolder) -> Job:
    """Unpack the task and its attachments into `folder`, and return the job with those paths."""
    root = packed.unpack(folder / "task")
    job = relocated(sent.job, Relocation(ROOT_IN_TRANSIT, root))
    assert job.options.cwd is not None
    job.options.cwd.mkdir(parents=True, exist_ok=True)  # git has no empty folders.
    files = list(job.options.files)
    for number, (path, content) in enumerate(zip(job.options.files, sent.attachments, strict=True)):
        if not (path.is_relative_to(root) and path.is_file()):
            files[number] = folder / f"attachment-{number}" / path.name
            files[number].parent.mkdir()
            files[number].write_bytes(content)
    # If this worker dies, the record that it leaves must not be kept for the batch's name.
    options = replace(job.options, files=files)
    return replace(job, options=options, batch={**(job.batch or {}), "name": None})


async def _run(course: Course, is_cancelled: Callable[[], bool]) -> Result:
    async def stop_if_cancelled() -> None:
        while not is_cancelled():  # noqa: ASYNC110 (Dask has no event for this)
            await anyio.sleep(_POLL_SECONDS)
        course.control.stop(CANCELLED)

    async with background_tasks() as tasks:
        tasks.start_soon(stop_if_cancelled)
        return await course.run()


def _result_to_send(result: Result, agent_was_started: bool) -> RemoteResult:
    if result.job_id is None:
        return RemoteResult({}, result.error, agent_was_started)
    record = Record(state_folder(), result.job_id)
    files = record.export()
    with open_history() as history:
        history.remove(record)
        recover(history, Path(os.sep))
        history.prune(size_limit())
    return RemoteResult(files, None, agent_was_started)
