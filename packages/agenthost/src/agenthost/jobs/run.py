"""The entry points that run one job. `contenox run` and `agenthost.run` both use `run_job`."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

import anyio

from agenthost.errors import BadRequest, HostError
from agenthost.guard.questions import Ask
from agenthost.harness.harness import Elicit
from agenthost.jobs.attempts import Attempts, require_prompt
from agenthost.jobs.continuing import continued_session, refuse_two_sessions
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Sink
from agenthost.jobs.course import Course
from agenthost.jobs.job import Job, job_of
from agenthost.launch.command import AgentLike, as_agent
from agenthost.local.folders import PathLike
from agenthost.patches.git import in_thread
from agenthost.policy import Policy
from agenthost.state.events import Event, Notice, Updated
from agenthost.state.result import Result, failure_of
from agentregistry import RegistryError

log = logging.getLogger("agenthost")


async def run_job(course: Course) -> Result:
    try:
        require_prompt(course.job)
    except BadRequest as error:
        return Result(course.job.agent_name, error=failure_of(error))
    return await course.run(Attempts(course).make)


async def start_detached(job: Job, timeout: float | None) -> Result:
    from agenthost.jobs.detached import detach

    return await detach(job, timeout)


async def run(
    agent: str | AgentLike,
    prompt: str = "",
    *,
    cwd: PathLike | None = None,
    add_dir: PathLike | Sequence[PathLike] = (),
    file: PathLike | Sequence[PathLike] = (),
    session: str | None = None,
    continue_: bool = False,
    allow: str | Iterable[str] = (),
    deny: str | Iterable[str] = (),
    policy: Policy | PathLike | None = None,
    sandbox: bool = False,
    sandbox_write: PathLike | Sequence[PathLike] = (),
    mode: str | None = None,
    model: str | None = None,
    set: Mapping[str, str | bool] | None = None,
    timeout: float | None = None,
    idle_timeout: float | None = None,
    record: PathLike | None = None,
    hide: PathLike | Sequence[PathLike] = (),
    allow_host: str | Sequence[str] = (),
    isolate: bool = False,
    pass_env: str | Sequence[str] = (),
    copy: bool = False,
    apply: bool = False,
    strict: bool = False,
    verify: str | None = None,
    schema: Mapping[str, Any] | PathLike | None = None,
    retries: int = 0,
    max_steps: int | None = None,
    max_cost: float | None = None,
    no_history: bool = False,
    detach: bool = False,
    ask: Ask | None = None,
    elicit: Elicit | None = None,
    on_event: Callable[[Event], object] | None = None,
) -> Result:
    """Run an agent on one prompt, and return the `Result`.

    A job that fails does not raise: its result has an `error`, and `ok` is false. `agent` is the
    name of a declared agent, or anything that `connect` takes.

    Most keywords are the options of `contenox run`, with durations in seconds. `policy` is a
    `Policy` or the path of a policy file, and `schema` a JSON Schema or its path. With `detach`,
    this returns as soon as the job is queued; pass the result's `job_id` to `find_job`.

    `ask` and `elicit` are as for a `Harness`. `on_event` is called with each `Event` that
    `--ndjson` would print before the result, and must not be async.
    """
    options = dict(locals())
    if iscoroutinefunction(on_event):
        raise TypeError("on_event is not awaited; give a plain function, which may feed a queue")
    name = agent if isinstance(agent, str) else ""
    try:
        name = name or as_agent(agent).name
        control = Control(timeout)
        if continue_:
            refuse_two_sessions(session)
            options["session"] = await in_thread(partial(continued_session, name, cwd))
        job = job_of(agent, prompt, options)
        course = Course(job, _ToProgram(ask, elicit, on_event), control)
    except (HostError, RegistryError) as error:
        return Result(name, error=failure_of(error))
    return await (start_detached(job, timeout) if detach else run_job(course))


def run_sync(agent: str | AgentLike, prompt: str = "", **options: Any) -> Result:
    """A blocking `run`, for code with no event loop. Several threads may call it at once."""
    return anyio.run(partial(run, agent, prompt, **options))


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
        elif isinstance(event, Notice):
            log.warning("%s", event.message)
