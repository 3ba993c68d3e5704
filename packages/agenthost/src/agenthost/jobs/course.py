"""The course of a job, from its plan to its result."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import anyio

from agenthost.errors import HostError
from agenthost.history.history import new_job_id
from agenthost.jobs.attempts import AttemptReport
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Conversation, Sink
from agenthost.jobs.job import Job
from agenthost.jobs.plan import plan_job, require_prompt
from agenthost.jobs.record_writer import RecordWriter
from agenthost.jobs.talk import talk
from agenthost.jobs.workplace_driver import WorkplaceDriver
from agenthost.patches.git import on_disk
from agenthost.state.changes import Changes
from agenthost.state.events import Notice
from agenthost.state.result import CANCELLED, Failure, Result, unexpected, with_evidence
from agenthost.threads import in_thread
from agenthost.workplaces.review import Review
from agentregistry import RegistryError
from agentregistry.toolkit import giving_up_when
from libacp import background_tasks

if TYPE_CHECKING:
    from agenthost.checks.command import CommandCheck
    from agenthost.checks.start_state import RunsBefore
    from agenthost.jobs.chat_checks import ChatChecks

T = TypeVar("T")

Chat = Callable[[WorkplaceDriver, "ChatChecks | None"], Awaitable[None]]

WAITING_FOR_INPUT = "a file that is a pipe, or another process's lock on the state folder"


class Course:
    """Takes one job through its steps. Failures are collected in `control`."""

    result: Result | None = None
    """The result once the job has ended. It is set even if `run` was cancelled."""

    def __init__(
        self,
        job: Job,
        sink: Sink,
        control: Control | None = None,
        kept: Conversation | None = None,
        runs_before: "RunsBefore | None" = None,
    ) -> None:
        """`kept` is a conversation whose agent may still be running from an earlier job.

        `runs_before` may have the checks' results on the start state, from another job of a batch.
        """
        self._runs_before = runs_before
        self._report: AttemptReport | None = None
        self._changes: Changes | None = None
        self._has_ended_work = False
        self.job, self.control = job, control or Control()
        self.writer = RecordWriter(new_job_id(), job, sink)
        self.conversation = kept or Conversation()
        self.conversation.begin(job, self.writer, self.control)

    async def run(self, chat: Chat | None = None) -> Result:
        """Run the job. A `chat` takes the place of the job's one prompt and its retries."""
        began, driver = time.monotonic(), None
        # A named session's transcript is saved from the event loop, and may wait for a lock there.
        with (
            giving_up_when(partial(self.control.is_overdue, WAITING_FOR_INPUT)),
            ExitStack() as stack,
        ):
            try:
                async with self.control.running(), background_tasks() as tasks:
                    if not chat:
                        require_prompt(self.job)
                    driver = await self._plan_and_record(stack)
                    await driver.open(stack)
                    tasks.start_soon(self.writer.keep_writing)
                    tasks.start_soon(self.stop_when_told)
                    await self._work(driver, chat)
                await self._end_work(driver)
                if driver and driver.plan.job.options.lands and not self.control.failure:
                    await self._land(driver)
            except Exception as error:
                self.control.fail(unexpected(error))
                raise
            except BaseException:
                self.control.fail(CANCELLED)
                raise
            finally:
                # Whatever ended the job, what it did to the folder must not be lost.
                with anyio.CancelScope(shield=True):
                    await self._end_work(driver)
                    seconds = round(time.monotonic() - began, 3)
                    result = replace(self._result(driver), seconds=seconds)
                    result = await self.writer.end(result, started=self.conversation.started)
                    self.result = result
        return result

    async def stop_when_told(self) -> None:
        self.control.stop(await self.writer.wait_for_cancel())

    async def _plan_and_record(self, stack: ExitStack) -> WorkplaceDriver:
        self.control.awaited, can_ask = WAITING_FOR_INPUT, self.conversation.can_ask
        plan = await in_thread(
            partial(plan_job, self.job, self.writer.job_id, stack, can_ask=can_ask)
        )
        for notice in plan.notices:
            self.writer.note(notice)
        await self.writer.begin(plan, stack)
        return WorkplaceDriver(plan, self.writer.record, self.conversation)

    async def _work(self, driver: WorkplaceDriver, chat: Chat | None) -> None:
        commands = self._command_check(driver) if driver.plan.terms.checks else None
        if chat is None:
            await talk(self.conversation, driver, commands, self._note_report)
            return
        from agenthost.jobs.chat_checks import ChatChecks

        checks = ChatChecks(self.conversation, driver, commands) if commands else None
        await chat(driver, checks)
        if checks and (report := await checks.run_at_the_end()):
            self._note_report(report)

    def _command_check(self, driver: WorkplaceDriver) -> "CommandCheck":
        from agenthost.checks.command import CommandCheck  # Many jobs have no check.

        return CommandCheck(
            driver.tree_runner(),
            driver.review,
            deadline=self.control.deadline,
            strict=self.job.options.strict,
            runs_before=self._runs_before,
        )

    def _note_report(self, report: AttemptReport) -> None:
        self._report = report

    async def _end_work(self, driver: WorkplaceDriver | None) -> None:
        """Judge the final work and save its patch. A second call does nothing."""
        if driver is None or self._has_ended_work:
            return
        self._has_ended_work, last = True, self._report
        if last and last.is_last and last.failure:
            self.control.fail(last.failure)
        if self.conversation.started:
            with anyio.CancelScope(shield=True):
                self._changes = await self._make_patch(driver, last)

    def _result(self, driver: WorkplaceDriver | None) -> Result:
        result, last = self.conversation.result(self.control.failure), self._report
        if driver is None:
            return result
        outcomes = list(last.outcomes.values()) if last else []
        # If a retry was cut short, the patch is no longer the one that the checks have judged.
        if last and last.is_last and (evidence := _first([each.evidence for each in outcomes])):
            result = with_evidence(result, evidence)
        return replace(
            result,
            cwd=driver.plan.cwd,
            changes=self._changes,
            value=_first([outcome.value for outcome in outcomes]),
            verify=_first([outcome.verification for outcome in outcomes]),
        )

    async def _make_patch(
        self, driver: WorkplaceDriver, last: AttemptReport | None
    ) -> Changes | None:
        try:
            review = (passed := _what_was_checked(last)) or await driver.review()
            unseen = review.unasked() if review and self._lands_unseen(driver) else None
            if failure := driver.objection(review) or unseen or await driver.unresolved(review):
                self.control.fail(failure)
            elif review and (warning := review.warning()):
                driver.tell(Notice(warning))
            if passed and driver.workplace and driver.plan.terms.checks:
                await on_disk(partial(driver.workplace.note_passed, passed.found.after))
            return await driver.save_patch(review) if review else None
        except (HostError, RegistryError) as error:
            assert driver.workplace is not None
            driver.tell(
                Notice(f"no patch was made, and the work is in {driver.workplace.files}: {error}")
            )
            if not driver.plan.terms.in_place:
                self.control.fail(Failure("apply_failed", f"no patch could be made: {error}"))
            return None

    def _lands_unseen(self, driver: WorkplaceDriver) -> bool:
        """Whether the patch will land with nobody reading it, by this job or by its batch."""
        return bool(driver.plan.job.options.lands or (self.job.batch or {}).get("will_apply"))

    async def _land(self, driver: WorkplaceDriver) -> None:
        from agenthost.jobs.checked_landing import land_if_it_passes
        from agenthost.jobs.commit import commit_if_it_passes

        options, control, failure = driver.plan.job.options, self.control, None
        if not (self._changes and (record := self.writer.record)):
            return
        async with control.running(timed=False), background_tasks() as tasks:
            tasks.start_soon(self.stop_when_told)
            if options.commits and any(file.kept for file in self._changes.files):
                task = driver.plan.launch.secrets.mask_keys(self.job.prompt)
                failure = await commit_if_it_passes(
                    record, control, driver.tell, branch=options.branch, task=task
                )
            if options.apply and not failure:
                failure = await land_if_it_passes(record, control, driver.tell)
            if failure:
                control.fail(failure)
        self._changes = record.changes


def _what_was_checked(last: AttemptReport | None) -> Review | None:
    """The state of a copy that passed its last checks. That is the patch, whatever came later."""
    review = last.review if last and last.is_last and not last.failure else None
    return review if review and not review.in_place else None


def _first(values: Sequence[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)
