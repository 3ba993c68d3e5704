"""What every check is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from agenthost.state.changes import Verification
from agenthost.state.result import Failure
from agenthost.state.verdicts import Evidence
from agenthost.workplaces.review import Review


@dataclass(frozen=True)
class Attempt:
    """The agent's work after one turn. `number` counts from 1."""

    number: int
    reply: str
    """The turn's last message, if a check looks at the reply."""
    review: Review | None = None
    """What had changed then, if a check looks at the files and they can be compared."""
    judges_files: bool = True
    """False for a follow-up that has left the files as they passed an earlier job's checks."""


@dataclass(frozen=True)
class Outcome:
    """What one check found. It has passed unless there is a `failure`."""

    failure: Failure | None = None
    feedback: str = ""
    """What the agent is told of the failure, if it may try again."""
    can_retry: bool = True
    """False if another turn could not help."""
    verification: Verification | None = None
    evidence: Evidence | None = None
    review: Review | None = None
    """The changes that this check has judged. It may have rewritten some of the attempt's."""
    rewritten: Sequence[str] = ()
    """The files that it has rewritten in a copy, where there is no patch for that to join."""
    value: Any = None
    """The reply as parsed JSON, if this check has read it so."""


class Check(Protocol):
    name: str
    """Completes "Waiting for …"."""
    instructions: str
    """Text to add to each prompt, so that the agent knows what is expected. It may be empty."""
    reads_files: bool
    """Whether it judges the files. If not, it judges the reply."""

    async def __call__(self, attempt: Attempt) -> Outcome: ...
