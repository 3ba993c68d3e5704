"""What runs a batch's jobs. This machine is one backend, and a cluster is another."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import anyio

from agenthost.checks.start_state import RunsBefore
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Sink
from agenthost.jobs.course import Course
from agenthost.jobs.job import Job
from agenthost.jobs.plan import plan_without_lock
from agenthost.state.result import Result
from agenthost.threads import in_thread

DEFAULT_PARALLEL = 4


class Backend(Protocol):
    descriptors_per_job: int
    """How many files a running job may hold open in this process."""

    async def prepare(self, samples: Sequence[Job]) -> int:
        """Raise if one of these jobs would be refused. Returns how many to run at once."""

    async def run(
        self, job: Job, sink: Sink, control: Control, on_result: Callable[[Result], None]
    ) -> None:
        """Run a job, and leave its record in this machine's history.

        The result goes to a callback because a job that is cancelled has one too.
        """

    async def room_for_more_than(self, jobs: int) -> int:
        """Wait until more than `jobs` can run at once, as when a worker joins. Returns how many."""

    def forget(self, task: str) -> None:
        """No more jobs of this task will come."""


class ThisMachine:
    """The `Backend` that runs jobs in this process. A task's jobs share their "before" run."""

    descriptors_per_job = 15

    def __init__(self) -> None:
        self._runs_before = defaultdict[str, RunsBefore](RunsBefore)

    async def prepare(self, samples: Sequence[Job]) -> int:
        for job in samples:
            await in_thread(partial(plan_without_lock, job))
        # In a race, every agent must start at once.
        return max(DEFAULT_PARALLEL, len(samples))

    async def run(
        self, job: Job, sink: Sink, control: Control, on_result: Callable[[Result], None]
    ) -> None:
        course = Course(job, sink, control, None, self._runs_before[(job.batch or {})["task"]])
        try:
            await course.run()
        finally:
            if course.result:
                on_result(course.result)

    async def room_for_more_than(self, jobs: int) -> int:
        await anyio.sleep_forever()
        return jobs

    def forget(self, task: str) -> None:
        self._runs_before.pop(task, None)
