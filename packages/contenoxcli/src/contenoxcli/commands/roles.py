"""What `contenox run` does about a kept agent, which depends on the process that it runs in."""

from collections.abc import Callable
from contextvars import ContextVar

from agenthost.toolkit import Job, KeptConversation

JobToKeep = Callable[[], Job | None]


class Role:
    """In this one, the job starts its agent and ends it, as it does with no `--keep`."""

    died = False
    """Whether a keeper took this command, and died. Its prompt must then not be sent again."""

    def before_run(self, job_of: JobToKeep, keep: float | None) -> KeptConversation | None:
        """This comes before anything is read or printed."""
        return None


class WantsKeeper(BaseException):
    """Leaves the command unrun, so that a keeper can be forked from a clean state."""

    def __init__(self, agent: str, session: str) -> None:
        self.agent, self.session = agent, session


class Starter(Role):
    def before_run(self, job_of: JobToKeep, keep: float | None) -> None:
        if keep and (job := job_of()) and job.session:
            raise WantsKeeper(job.agent_name, job.session)


class Bereaved(Role):
    died = True


ROLE: ContextVar[Role] = ContextVar("contenox.role", default=Role())  # noqa: B039
