"""`agenthost.run`: one job, for a Python program."""

import logging
from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from typing import Unpack

import anyio

from agenthost.errors import BadRequest, HostError
from agenthost.guard.questions import Ask
from agenthost.harness.harness import Elicit
from agenthost.jobs.approving import Approver, with_approval
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Sink
from agenthost.jobs.course import WAITING_FOR_INPUT, Course
from agenthost.jobs.job import Job, job_of, name_of
from agenthost.jobs.notices import log_notice
from agenthost.jobs.options import Keywords, Options, read_options
from agenthost.launch.command import AgentLike
from agenthost.state.events import Event, Updated
from agenthost.state.result import Result, failure_of
from agentregistry import RegistryError
from libacp.toolkit import first

log = logging.getLogger("agenthost")


async def prepare_job(
    agent: str | AgentLike,
    prompt: str,
    options: Options,
    control: Control,
    approver: Approver | None = None,
) -> Job:
    """Like `job_of`, without blocking. Call it while `control` is running."""
    control.awaited = WAITING_FOR_INPUT
    job = await with_approval(partial(job_of, agent, prompt, options), approver)
    if "timeout" in job.options.from_project:
        control.change_timeout(job.options.timeout)
    return job


async def start_detached(job: Job) -> Result:
    from agenthost.jobs.detached import detach

    return await detach(job)


async def run(
    agent: str | AgentLike,
    prompt: str = "",
    *,
    ask: Ask | None = None,
    elicit: Elicit | None = None,
    on_event: Callable[[Event], object] | None = None,
    **options: Unpack[Keywords],
) -> Result:
    """Run an agent on one prompt, and return the `Result`.

    A job that fails does not raise: its result has an `error`, and `ok` is false. `agent` is the
    name of a declared agent, or anything that `connect` takes.

    `options` are those of `contenox run`, with durations in seconds. `policy` is a
    `Policy` or the path of a policy file, and `schema` a JSON Schema or its path. With `detach`,
    this returns as soon as the job is queued; pass the result's `job_id` to `find_job`, and
    `follow` that.

    `ask` and `elicit` are as for a `Harness`. `on_event` is called with each `Event` that
    `--ndjson` would print before the result, and must not be async.
    """
    if iscoroutinefunction(on_event):
        raise TypeError("on_event is not awaited; give a plain function, which may feed a queue")
    name = agent if isinstance(agent, str) else ""
    try:
        name, chosen = name_of(agent), read_options(options, "python")
        if chosen.detach and (ask or elicit or on_event):
            raise BadRequest(
                "a detached job runs in another process, where `ask`, `elicit` and `on_event` "
                "cannot be called; for its events, use `find_job(result.job_id).follow()`"
            )
    except (HostError, RegistryError) as error:
        return Result(name, error=failure_of(error))
    async with (control := Control(chosen.timeout)).running():
        job = await prepare_job(agent, prompt, chosen, control)
    if control.failure:
        return Result(name, error=control.failure)
    if chosen.detach:
        return await start_detached(job)
    # asyncio's `task.cancel()` breaks through anyio's shields. In a task of its own, the job is
    # cancelled by a scope instead, and can still close its record.
    return await first(Course(job, _ToProgram(ask, elicit, on_event), control).run)


def run_sync(
    agent: str | AgentLike,
    prompt: str = "",
    *,
    ask: Ask | None = None,
    elicit: Elicit | None = None,
    on_event: Callable[[Event], object] | None = None,
    **options: Unpack[Keywords],
) -> Result:
    """A blocking `run`, for code with no event loop. Several threads may call it at once."""
    return anyio.run(
        partial(run, agent, prompt, ask=ask, elicit=elicit, on_event=on_event, **options)
    )


class _ToProgram(Sink):
    """The sink of `run`: events go to `on_event`, and notices to the log."""

    def __init__(
        self, ask: Ask | None, elicit: Elicit | None, on_event: Callable[[Event], object] | None
    ) -> None:
        self.ask, self.elicit, self._on_event = ask, elicit, on_event
        self.needs_each_chunk = on_event is not None

    async def update(self, event: Updated) -> None:
        self.note(event)

    def note(self, event: Event) -> None:
        if event.type and self._on_event:
            try:
                self._on_event(event)
            except Exception:
                log.exception("on_event failed; the job goes on")
        else:
            log_notice(event)
