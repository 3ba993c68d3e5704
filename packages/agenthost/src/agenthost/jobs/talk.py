"""The agent's part of a job with one prompt: starts it, runs the attempts, and closes it."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import anyio

from agenthost.checks.check import Attempt, Check
from agenthost.errors import HostError
from agenthost.jobs.attempts import AttemptReport, attempts, with_late_reply
from agenthost.jobs.conversation import Conversation
from agenthost.jobs.workplace_driver import WorkplaceDriver
from libacp import background_tasks

if TYPE_CHECKING:
    from agenthost.checks.command import CommandCheck


async def talk(
    conversation: Conversation,
    driver: WorkplaceDriver,
    commands: "CommandCheck | None",
    on_report: Callable[[AttemptReport], None],
) -> None:
    """Prompt the agent until its work passes, or the retries have run out.

    Each report is handed over at once, since a timeout may end the talk at any point. Any failure
    other than a check's is noted in the job's `Control`.
    """
    control, job, report = conversation.control, driver.plan.job, None
    checks = _checks_of(driver, commands)
    take_turn = partial(_take_turn, conversation, driver, checks)
    async with background_tasks() as tasks:
        tasks.start_soon(_stop_at_silence, conversation, silence := anyio.CancelScope())
        async with conversation.open(driver.plan):
            try:
                if commands:
                    conversation.pause_idle_timeout()
                    await commands.run_before_the_agent()
                    # A follow-up is often only a question, and its inherited checks then never run.
                    if not job.options.inherited_checks:
                        tasks.start_soon(commands.run_beside_the_agent)
                retries = job.options.retries or 0
                prompt = driver.with_instructions(job.prompt)
                async for report in attempts(prompt, take_turn, checks, retries, driver.tell):
                    on_report(report)
            except HostError as error:
                # Note the error here, so that the agent is still closed in an orderly way.
                control.fail(error)
            control.stop_timer()
            silence.cancel()
    # Some agents send their text after they have answered the prompt. So an empty or invalid reply
    # is judged only now, when the agent has closed.
    if not (report or control.failure) and (failure := conversation.failure_of_turn()):
        control.fail(failure)
    elif report and report.failure and job.schema is not None and not control.failure:
        with anyio.move_on_after(control.deadline - time.monotonic()):
            on_report(await with_late_reply(report, conversation.last_message))


def _checks_of(driver: WorkplaceDriver, commands: "CommandCheck | None") -> list[Check]:
    job = driver.plan.job
    checks: list[Check] = [commands] if commands else []
    # Every job looks for conflict markers as it ends. Looking earlier only serves a retry.
    if job.options.retries and driver.may_have_conflicts and (commands or job.options.from_):
        from agenthost.checks.conflicts import ConflictCheck

        checks.append(ConflictCheck())
    if job.schema is not None:
        from agenthost.checks.schema import SchemaCheck  # Its library is slow to import.

        checks.append(SchemaCheck(job.schema, driver.plan.launch.secrets.mask))
    return checks


async def _take_turn(
    conversation: Conversation, driver: WorkplaceDriver, checks: list[Check], text: str, number: int
) -> Attempt | None:
    control, options = conversation.control, driver.plan.job.options
    # A continued session may report, as it opens, that it is past its budget already.
    if not control.failure:
        await conversation.say(text)
    if control.failure or not checks:
        return None
    conversation.pause_idle_timeout()
    review, reads_files = None, any(check.reads_files for check in checks)
    if reads_files:
        await driver.end_agents_servers()
        review = await driver.review()
    # A check would run the agent's code, so stop before it if the policy objects to the changes.
    if failure := conversation.failure_of_turn() or driver.objection(review):
        control.fail(failure)
        return None
    reply = "" if all(check.reads_files for check in checks) else conversation.last_message
    is_settled = options.inherited_checks and review and driver.is_settled(review)
    return Attempt(number, reply, review, judges_files=number > 1 or not is_settled)


async def _stop_at_silence(conversation: Conversation, scope: anyio.CancelScope) -> None:
    with scope:
        conversation.control.stop(await conversation.silence())
