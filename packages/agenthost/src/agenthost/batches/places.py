"""Where a batch's jobs run. This machine is one place, and a cluster is another."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Protocol

from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Sink
from agenthost.jobs.course import Course
from agenthost.jobs.job import Job
from agenthost.jobs.plan import plan_job
from agenthost.jobs.run import run_job
from agenthost.state.result import Result

DEFAULT_PARALLEL = 4


class Place(Protocol):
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

    def forget(self, task: str) -> None:
        """No more jobs of this task will come."""


class ThisMachine:
    descriptors_per_job = 15

    async def prepare(self, samples: Sequence[Job]) -> int:
        for job in samples:
            try_planning(job)
        # In a race, every agent must start at once.
        return max(DEFAULT_PARALLEL, len(samples))

    async def run(
        self, job: Job, sink: Sink, control: Control, on_result: Callable[[Result], None]
    ) -> None:
        course = Course(job, sink, control)
        try:
            await run_job(course)
        finally:
            if course.result:
                on_result(course.result)

    def forget(self, task: str) -> None:
        pass


def try_planning(job: Job) -> None:
    """Raise what would refuse the job, such as an agent that is not declared. Nothing starts."""
    with ExitStack() as stack:
        plan_job(job, "", stack, lambda _: None, can_ask=False)
