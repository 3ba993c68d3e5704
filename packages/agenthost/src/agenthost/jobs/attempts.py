"""Gives an agent its prompt, checks the work, and lets it try again. It starts no process."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from agenthost.checks.check import Attempt, Check, Outcome
from agenthost.state import events
from agenthost.state.result import Failure
from agenthost.workplaces.review import Review

TakeTurn = Callable[[str, int], Awaitable[Attempt | None]]
"""Sends a prompt as the attempt of that number. Returns None if the job has failed in that turn."""


@dataclass(frozen=True)
class AttemptReport:
    """An attempt, and the outcome of each check on it."""

    attempt: Attempt
    outcomes: Mapping[Check, Outcome]
    is_last: bool
    """Whether the agent gets no further turn, so that the attempt is its final work."""

    @property
    def failure(self) -> Failure | None:
        return next((each.failure for each in self.outcomes.values() if each.failure), None)

    @property
    def review(self) -> Review | None:
        """The changes as the checks have judged them."""
        return next((e.review for e in self.outcomes.values() if e.review), self.attempt.review)


async def attempts(
    prompt: str,
    take_turn: TakeTurn,
    checks: Sequence[Check],
    retries: int,
    tell: Callable[[events.Event], None],
) -> AsyncIterator[AttemptReport]:
    """Yield a report on each attempt, until one passes or the retries have run out."""
    instructions = [check.instructions for check in checks if check.instructions]
    for number in range(1, retries + 2):
        text = "\n\n".join(filter(None, [prompt, *instructions]))
        if (attempt := await take_turn(text, number)) is None:
            return
        outcomes = {}
        for check in (each for each in checks if attempt.judges_files or not each.reads_files):
            tell(events.Waiting(check.name))
            outcomes[check] = await check(attempt)
        failed = [outcome for outcome in outcomes.values() if outcome.failure]
        is_last = not failed or number > retries or not all(each.can_retry for each in failed)
        yield (report := AttemptReport(attempt, outcomes, is_last))
        if is_last or not report.failure:
            return
        problem = report.failure.message.partition("\n")[0].rstrip(":")
        tell(events.Notice(f"{problem}; retry {number} of {retries}"))
        prompt = "\n\n".join(outcome.feedback for outcome in failed)


async def with_late_reply(report: AttemptReport, reply: str) -> AttemptReport:
    """Judge a reply again if it failed, and has grown since: some agents send text after a turn."""
    attempt, outcomes = replace(report.attempt, reply=reply), dict(report.outcomes)
    for check, outcome in report.outcomes.items():
        if outcome.failure and not check.reads_files and reply != report.attempt.reply:
            outcomes[check] = await check(attempt)
    return replace(report, attempt=attempt, outcomes=outcomes)
