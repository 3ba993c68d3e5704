"""The checks of a chat, which run when its user asks, and as it ends."""

from typing import TYPE_CHECKING

from agenthost.checks.check import Attempt
from agenthost.errors import BadRequest
from agenthost.jobs.attempts import AttemptReport
from agenthost.jobs.conversation import Conversation
from agenthost.jobs.workplace_driver import WorkplaceDriver
from agenthost.state.events import Waiting
from agenthost.state.verdicts import Evidence
from agenthost.workplaces.review import Review

if TYPE_CHECKING:
    from agenthost.checks.command import CommandCheck


class ChatChecks:
    """Runs a chat's checks. It remembers the last report, so that no files are judged twice."""

    def __init__(
        self, conversation: Conversation, driver: WorkplaceDriver, commands: "CommandCheck"
    ) -> None:
        self._conversation, self._driver, self._commands = conversation, driver, commands
        self._last: AttemptReport | None = None

    async def run_now(self) -> Evidence:
        """Judge the work so far. Raises `BadRequest` if the policy objects to it."""
        await self._driver.end_agents_servers()
        if objection := self._driver.objection(review := await self._driver.review()):
            raise BadRequest(f"the checks are not run: {objection.message}")
        return (await self._run(review)).outcomes[self._commands].evidence or Evidence()

    async def run_at_the_end(self) -> AttemptReport | None:
        """Judge the final work, if there is any. The agent has closed, so there is no retry."""
        driver, review = self._driver, await self._driver.review()
        if self._conversation.control.failure or not review or driver.objection(review):
            return None
        judged = self._last.review if self._last else None
        if judged and judged.found.after.tree == review.found.after.tree:
            return self._last
        return None if driver.is_settled(review) else await self._run(review)

    async def _run(self, review: Review | None) -> AttemptReport:
        self._driver.tell(Waiting(self._commands.name))
        attempt = Attempt(self._last.attempt.number + 1 if self._last else 1, "", review)
        outcome = await self._commands(attempt)
        self._last = AttemptReport(attempt, {self._commands: outcome}, is_last=True)
        return self._last
