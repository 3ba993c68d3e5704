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

import anyio

from agenthost.errors import BadRequest, HostError
from agenthost.history.replay import POLL_SECONDS
from agenthost.jobs.attempts import Attempts, require_prompt
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Sink
from agenthost.jobs.course import Course
from agenthost.jobs.job import Job
from agenthost.jobs.plan import plan_job, refuse_if_in_use
from agenthost.state.result import Failure, Result, failure_of
from agentregistry import ConflictError, Registry, RegistryError
from agentregistry.toolkit import check_name
from libacp import background_tasks


async def detach(job: Job, timeout: float | None) -> Result:
    """Start a job in the background, and return once its record exists.

    The result has only the job's id and folder, or the error for which it was refused.
    """
    try:
        require_prompt(job)
        if job.no_history:
            raise BadRequest("a detached job needs the history, or nobody could see its result")
    except HostError as error:
        return Result(job.agent_name, error=failure_of(error))
    # The record's prompt has its secrets masked, so the job is passed through a pipe instead.
    started = await anyio.run_process(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((job, timeout)),
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        check=False,
    )
    died = Failure("agent_failed", "the job's process ended before it had taken the job")
    accepted: Result = (
        pickle.loads(started.stdout) if started.stdout else Result(job.agent_name, error=died)
    )
    return accepted


async def _run(job: Job, timeout: float | None, answer: Callable[[Result], None]) -> None:
    course = Course(job, _Unseen(), Control(timeout))
    with ExitStack() as stack:
        try:
            # Check the options now, while the caller can still be told. Leave out those that depend
            # on the session, which is known only after the earlier jobs have run.
            alone = replace(job, session=None, apply=False, pass_env=()) if job.session else job
            plan = plan_job(alone, course.sink.job_id, stack, course.sink.note, can_ask=False)
            if job.session:
                with Registry.open() as registry:
                    registry.sessions.find_with(check_name(job.session), job.agent_name)
            record = await course.sink.enqueue(replace(plan, job=job, copy=None), stack)
        except (HostError, RegistryError) as error:
            answer(Result(job.agent_name, error=failure_of(error)))
            return
        answer(Result(job.agent_name, job_id=record.id, cwd=plan.cwd))

        async def stop_when_told() -> None:
            course.control.stop(await course.sink.wait_for_cancel())
            waiting.cancel_scope.cancel()

        async with background_tasks() as waiting:
            waiting.start_soon(stop_when_told)
            await _wait_for_turn(job.session, record.id)
        course.control.start_clock()
        await course.run(Attempts(course).make)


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


class _Unseen(Sink):
    needs_text = False


def _answer(result: Result) -> None:
    """Send the result to the waiting caller, and close stdout to release it.

    The job goes on even if the caller has died.
    """
    with suppress(OSError):
        os.write(1, pickle.dumps(result))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


if __name__ == "__main__":
    job, timeout = pickle.load(sys.stdin.buffer)
    # The caller waits for this process, so the job goes on in a child.
    if os.fork() == 0:
        anyio.run(_run, job, timeout, _answer)
