"""The course of a job, from its plan to its result."""

import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from agenthost.errors import BadRequest, HostError, PatchError
from agenthost.history.history import new_job_id
from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Conversation, Sink
from agenthost.jobs.job import Job
from agenthost.jobs.plan import Plan, plan_job
from agenthost.jobs.record_writer import RecordWriter
from agenthost.jobs.workplace import Review, Workplace, origin_of
from agenthost.patches.git import in_thread
from agenthost.patches.repository import Repository
from agenthost.state.changes import Changes, some_of, without_approval
from agenthost.state.events import Notice, Waiting
from agenthost.state.result import Failure, Result
from agentregistry import RegistryError
from agentregistry.toolkit import giving_up_when
from libacp import background_tasks


class Course:
    """Takes one job through everything that surrounds the talk with its agent.

    `_begin` plans the job, creates its record, and takes a snapshot of the folder or makes a copy.
    Then the `talk` that was passed to `run` prompts the agent: `Attempts.make` for `contenox run`,
    or the loop of a chat. Finally `_end` compares the folder with the snapshot, judges the changes,
    saves the patch, applies it if that was asked for, and stores the result.

    `_end` runs however the talk ended, even by cancellation, so the agent's work is not lost.
    Failures are collected in `control`, and become the result's `error`.
    """

    plan: Plan
    workplace: Workplace | None = None
    result: Result | None = None
    """The result once the job has ended. It is set even if `run` was cancelled."""
    verified: Review | None = None
    """The state of the copy that passed verification. Later changes stay out of the patch."""

    def __init__(
        self, job: Job, sink: Sink, control: Control | None = None, kept: Conversation | None = None
    ) -> None:
        """`kept` is a conversation whose agent may still be running from an earlier job."""
        self.job, self.control = job, control or Control()
        self.sink = RecordWriter(new_job_id(), job, sink)
        self.conversation = kept or Conversation()
        self.conversation.begin(job, self.sink, self.control)
        self.findings = Result(job.agent_name)
        """Holds the result's `cwd`, `value` and `verify`, as they become known."""

    async def run(self, talk: Callable[[], Awaitable[None]]) -> Result:
        self._began = time.monotonic()
        with giving_up_when(self.control.is_overdue), ExitStack() as stack:
            try:
                async with self.control.running(), background_tasks() as tasks:
                    await self._begin(stack)
                    tasks.start_soon(self.sink.keep_writing)
                    tasks.start_soon(self._stop_when_told)
                    await talk()
            except BaseException:
                self.control.fail(Failure("interrupted", "the job was cancelled"))
                raise
            finally:
                # Whatever ended the job, what it did to the folder must not be lost.
                with anyio.CancelScope(shield=True):
                    result = self.result = await self._end()
        return result

    def wait_for(self, awaited: str) -> None:
        self.control.awaited = awaited
        self.sink.note(Waiting(awaited))

    async def review(self) -> Review | None:
        """Find and judge the changes on disk so far. None if the folder is not watched."""
        if self.workplace is None:
            return None
        self.wait_for("git to compare the folder")
        try:
            return await in_thread(
                partial(self.workplace.review, self.conversation.approved_change)
            )
        except (PatchError, RegistryError) as error:
            self._cannot_watch(error)
            return None

    async def patch_so_far(self) -> bytes:
        if not (review := await self.review()) or not self.workplace:
            raise BadRequest("changes are not watched here, as this is no local git repository")
        return await in_thread(partial(self.workplace.patch_of, review))

    def objection(self, review: Review | None) -> Failure | None:
        """The failure that the job's changes or denials amount to, if any.

        A change that the policy denies always fails a job in a copy. In the real folder it could be
        the user's own edit, so there it fails only a strict job. A strict job also fails for any
        denial, unasked action or unapproved change.
        """
        if review and review.denial and (self.plan.copy or self.job.strict):
            return Failure("denied", review.denial)
        if not self.job.strict:
            return None
        return self.conversation.breach() or (_unapproved(review) if review else None)

    async def _stop_when_told(self) -> None:
        self.control.stop(await self.sink.wait_for_cancel())

    async def _begin(self, stack: ExitStack) -> None:
        job, sink = self.job, self.sink
        await anyio.lowlevel.checkpoint_if_cancelled()
        plan = plan_job(job, sink.job_id, stack, sink.note, can_ask=self.conversation.can_ask)
        self.plan, self.findings = plan, replace(self.findings, cwd=plan.cwd)
        self.wait_for("git to read the folder")
        origin: Repository | Path = plan.cwd
        try:
            if job.watched and not plan.launch.is_remote:
                origin = await in_thread(partial(origin_of, plan.cwd))
        except PatchError as error:
            self._cannot_watch(error)
        await sink.begin(plan, origin if isinstance(origin, Path) else origin.root, stack)
        if plan.copy or isinstance(origin, Repository):
            try:
                prepare = partial(Workplace.prepare, plan, origin, sink.record, stack)
                self.workplace = await in_thread(prepare)
                self.plan = self.workplace.plan
            except (PatchError, RegistryError) as error:
                self._cannot_watch(error)
        elif job.strict:
            sink.note(Notice("changes on disk are not judged, as this is no local git repository"))

    def _cannot_watch(self, error: PatchError | RegistryError) -> None:
        """Handle a failure to track changes: fatal for a copy or a strict job, else a warning."""
        if self.plan.copy:
            raise error
        self.workplace = None
        if self.job.strict:
            self.control.stop(Failure("usage", f"changes on disk cannot be judged: {error}"))
        else:
            self.sink.note(Notice(f"changes on disk are not watched: {error}"))

    async def _end(self) -> Result:
        changes = None
        if self.workplace is None and (failure := self.objection(None)):
            self.control.fail(failure)
        try:
            if self.workplace and self.conversation.started:
                changes = await self._end_work(self.workplace)
        except (HostError, RegistryError) as error:
            assert self.workplace is not None
            place = self.workplace.watch.git.work_tree
            self.sink.note(Notice(f"no patch was made, and the work is in {place}: {error}"))
            if self.plan.copy:
                self.control.fail(Failure("apply_failed", f"no patch could be made: {error}"))
        result = replace(
            self.conversation.result(self.control.failure),
            cwd=self.findings.cwd,
            value=self.findings.value,
            verify=self.findings.verify,
            changes=changes,
        )
        if self.job.apply and not self.job.batch and changes and result.ok:
            result = await self._apply(result, changes)
        result = replace(result, seconds=round(time.monotonic() - self._began, 3))
        return await self.sink.end(result, started=self.conversation.started)

    async def _end_work(self, workplace: Workplace) -> Changes | None:
        if (review := self.verified or await self.review()) is None:
            return None
        if failure := self.objection(review) or (_unapproved(review) if self.job.apply else None):
            self.control.fail(failure)
        elif not self.plan.copy and (review.denial or review.unapproved):
            what = review.denial or f"{some_of(review.unapproved)} changed without approval"
            self.sink.note(Notice(f"{what}. If that was not you, it was the agent."))
        if (record := self.sink.record) is None:
            return Changes(review.found.files, None, applied=True)
        judged = review.found, review.denial, review.unapproved
        await in_thread(partial(record.save_changes, workplace.watch, *judged))
        return Changes(review.found.files, record.patch_file, applied=not self.plan.copy)

    async def _apply(self, result: Result, changes: Changes) -> Result:
        record = self.sink.record
        assert record is not None
        self.wait_for("the patch to be applied")
        try:
            await in_thread(record.apply_unreviewed)
        except (HostError, RegistryError) as error:
            return replace(result, error=Failure("apply_failed", str(error)))
        return replace(result, changes=replace(changes, applied=True))


def _unapproved(review: Review) -> Failure | None:
    problem = without_approval(review.unapproved)
    return Failure("unasked", problem, hint=("allow_edit",)) if review.unapproved else None
