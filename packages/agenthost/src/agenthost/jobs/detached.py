"""Runs a job in a background process, after the earlier jobs of its named session.

The history serves as the queue. The job's record is written first, and the job then waits until no
earlier job of the session is live. An accepted job therefore cannot vanish: if its process dies, it
shows as `lost`, like any other.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import anyio

from agenthost.errors import BadRequest, HostError
from agenthost.history.replay import POLL_SECONDS
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Unwatched
from agenthost.jobs.course import Course
from agenthost.jobs.job import Job
from agenthost.jobs.plan import plan_without_lock, refuse_if_in_use, require_prompt
from agenthost.state.result import Failure, Result, failure_of
from agentregistry import ConflictError, Registry, RegistryError, SavedSession
from agentregistry.toolkit import check_name
from libacp.toolkit import first


async def detach(job: Job) -> Result:
    """Start a job in the background, and return once its record exists.

    The result has only the job's id and folder, or the error for which it was refused.
    """
    try:
        require_prompt(job)
        if job.options.no_history:
            raise BadRequest("a detached job needs the history, or nobody could see its result")
    except HostError as error:
        return Result(job.agent_name, error=failure_of(error))
    # The record's prompt has its secrets masked, so the job is passed through a pipe instead.
    started = await anyio.run_process(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps(job),
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        check=False,
    )
    died = Failure("agent_failed", "the job's process ended before it had taken the job")
    accepted: Result = (
        pickle.loads(started.stdout) if started.stdout else Result(job.agent_name, error=died)
    )
    return accepted


async def _run(job: Job, answer: Callable[[Result], None]) -> None:
    course = Course(job, Unwatched(), Control(job.options.timeout))
    with ExitStack() as stack:
        try:
            # Check the options now, while the caller can still be told.
            plan = plan_without_lock(job, saved=_saved_session(job))
            record = await course.writer.enqueue(replace(plan, copy=None), stack)
        except (HostError, RegistryError) as error:
            answer(Result(job.agent_name, error=failure_of(error)))
            return
        answer(Result(job.agent_name, job_id=record.id, cwd=plan.cwd))
        await first(course.stop_when_told, partial(_wait_for_turn, job.options.session, record.id))
        course.control.start_clock()
        await course.run()


def _saved_session(job: Job) -> SavedSession | None:
    if job.options.session is None:
        return None
    with Registry.open() as registry:
        return registry.sessions.find(check_name(job.options.session))


async def _wait_for_turn(session: str | None, job_id: str) -> None:
    if session is None:
        return
    with Registry.open() as registry:
        while True:
            with suppress(ConflictError):
                refuse_if_in_use(registry, session, job_id)
                with registry.sessions.lock(session):
                    return
            await anyio.sleep(2 * POLL_SECONDS)


def _answer(result: Result) -> None:
    """Send the result to the waiting caller, and close stdout to release it.

    The job goes on even if the caller has died.
    """
    with suppress(OSError):
        os.write(1, pickle.dumps(result))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


if __name__ == "__main__":
    job = pickle.load(sys.stdin.buffer)
    # The caller waits for this process, so the job goes on in a child.
    if os.fork() == 0:
        anyio.run(_run, job, _answer)
