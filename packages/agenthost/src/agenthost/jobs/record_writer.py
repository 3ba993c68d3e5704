"""Writes a running job to the history."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import anyio

from agenthost.errors import PatchError
from agenthost.history.event_log import EventLog
from agenthost.history.history import open_history, size_limit
from agenthost.history.record import Facts, Record
from agenthost.history.stored_result import stored_form
from agenthost.jobs.conversation import Sink
from agenthost.jobs.job import Job
from agenthost.jobs.plan import Plan
from agenthost.jobs.recovery import recover
from agenthost.patches.git import on_disk
from agenthost.patches.repository import home_of
from agenthost.state.events import Event, JobStarted, Notice, Updated
from agenthost.state.result import CANCELLED, Failure, Result
from agenthost.workplaces.terms import Terms
from agentregistry import RegistryError
from agentregistry.toolkit import StopPipe
from libacp.toolkit import mask_strings


def facts_of(
    job: Job, cwd: Path, terms: Terms, copy: str | None, mask: Callable[[str], str]
) -> Facts:
    """The facts for a job's record. With `no_history`, only what is needed to judge its patch."""
    bare = {"policy": job.policy.as_json(), "session": job.options.session}
    return Facts(
        agent=job.agent_name,
        prompt="" if job.options.no_history else mask(job.prompt),
        options=mask_strings(bare if job.options.no_history else job.options_as_json(), mask),
        created_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
        cwd=str(cwd),
        terms=terms.masked(mask),
        copy=copy,
    )


class RecordWriter(Sink):
    """A sink that writes each event to the job's record, and then passes it on to `shown`.

    If the record cannot be written, the job goes on with a warning. The exceptions are a job in a
    copy and a detached job, whose work would be lost.
    """

    record: Record | None = None
    _log: EventLog | None = None
    _stop_pipe: StopPipe | None = None
    _was_queued = False

    def __init__(self, job_id: str, job: Job, shown: Sink) -> None:
        self.ask, self.elicit, self.needs_text = shown.ask, shown.elicit, shown.needs_text
        self.needs_each_chunk = shown.needs_each_chunk
        self.job_id, self._job, self._shown = job_id, job, shown

    async def update(self, event: Updated) -> None:
        if self._log:
            self._log.add_update(event)
        await self._shown.update(event)

    def note(self, event: Event) -> None:
        if self._log:
            self._log.add(event)
        self._shown.note(event)

    async def begin(self, plan: Plan, stack: ExitStack) -> None:
        """Create the record, or mark a queued one as running.

        With `no_history` there is none, except that a job in a copy gets a minimal one, so that its
        patch survives a crash.
        """
        if self._job.options.no_history and plan.terms.in_place:
            with suppress(RegistryError, PatchError):
                await on_disk(partial(self._tell_others, plan))
            return
        self._limit, secrets = size_limit(), plan.launch.secrets
        self._mask = secrets.mask
        try:
            notices = await on_disk(partial(self._add, plan, stack))
            if not self._job.options.no_history:
                self._shown.note(JobStarted(self.job_id))
            for notice in notices:
                self.note(notice)
            if self.record and not self._job.options.no_history:
                self._log = EventLog(self.record.events_file, secrets, self._warn)
        except (RegistryError, PatchError, OSError) as error:
            if not plan.terms.in_place:
                raise PatchError(f"there is no place for a copy: {error}") from error
            self._warn(f"this job is not recorded: {error}")

    async def enqueue(self, plan: Plan, stack: ExitStack) -> Record:
        """Create the record of a detached job, in the state `queued`. Raises if that fails."""
        self._limit, self._mask, self._was_queued = size_limit(), plan.launch.secrets.mask, True
        await on_disk(partial(self._add, plan, stack))
        assert self.record is not None
        return self.record

    async def wait_for_cancel(self) -> Failure:
        """Wait until `job cancel` or `SavedJob.cancel` is used on this job."""
        if self._stop_pipe is None:
            await anyio.sleep_forever()
        else:
            await anyio.wait_readable(self._stop_pipe.descriptor)
        return CANCELLED

    async def keep_writing(self) -> None:
        if self._log:
            await self._log.keep_writing()

    async def end(self, result: Result, *, started: bool) -> Result:
        """Store the result or discard the record.

        Returns the result, with its id if it is stored.
        """
        if self._log:
            self._log.close()
        if (record := self.record) is None:
            return result
        changes = result.changes
        # A job that was refused for its options is not saved. It would become `last`, and hide the
        # job before it.
        refused = result.error is not None and result.error.kind == "usage"
        refused &= not (started or self._was_queued)
        if refused or (self._job.options.no_history and not (started and record.holds_work)):
            result = replace(result, changes=changes and replace(changes, patch=None))
            closing: Callable[[], None] = partial(self._discard, record)
        else:
            result = replace(result, job_id=self.job_id)
            closing = partial(self._close, record, result, started)
        try:
            await on_disk(closing)
        except (RegistryError, PatchError) as error:
            self._warn(f"this job's record is not complete: {error}")
        return result

    def _add(self, plan: Plan, stack: ExitStack) -> list[Notice]:
        job, here = plan.job, Path.cwd() if plan.launch.is_remote else plan.cwd
        facts = facts_of(job, plan.cwd, plan.terms, plan.copy, self._mask)
        with open_history() as history:
            notices = [] if job.batch else recover(history, here)
            if self.record:
                self.record.save_facts(facts)
                self.record.queued_mark.unlink()
            else:
                home, queued = home_of(here), self._was_queued
                self.record, self._stop_pipe = history.add(
                    self.job_id, facts, home, stack, queued=queued
                )
            # This process may have to run the job's lines again, so it keeps them unmasked.
            self.record.facts = replace(facts, terms=plan.terms)
            if plan.terms.in_place and not self.record.queued_mark.exists():
                for other in history.note_overlaps(plan.terms.root, self.job_id):
                    self.record.note_overlap(other.id)
        return notices

    def _tell_others(self, plan: Plan) -> None:
        if plan.job.compares_files:
            with open_history() as history:
                history.note_overlaps(plan.terms.root, self.job_id)

    def _close(self, record: Record, result: Result, started: bool) -> None:
        if self._job.options.no_history:
            result = Result(result.agent, error=result.error, seconds=result.seconds)
        record.save_result(mask_strings(stored_form(result), self._mask))
        with open_history(record.state_folder) as history:
            history.close(record, worked=started)
            if not self._job.batch:
                history.prune(self._limit)

    def _discard(self, record: Record) -> None:
        with open_history(record.state_folder) as history:
            history.remove(record)

    def _warn(self, message: str) -> None:
        self._shown.note(Notice(message))
