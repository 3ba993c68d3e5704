"""Giving a job's prompt to its agent, checking the work, and letting the agent try again."""

import time
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

import anyio

from agenthost.errors import BadRequest, HostError
from agenthost.jobs.course import Course
from agenthost.jobs.job import Job
from agenthost.jobs.plan import Plan
from agenthost.jobs.verify import report_of, verify
from agenthost.jobs.workplace import Review
from agenthost.state import events
from agenthost.state.result import Failure
from libacp import background_tasks

Shortfall = tuple[Failure, str]
"""A failed check: the failure for the user, and the text that the agent gets for a retry."""


def require_prompt(job: Job) -> None:
    if not job.prompt.strip() and not job.files:
        raise BadRequest("there is no prompt", hint=("prompt",))


class Attempts:
    """The part of a job that talks to the agent. Pass `make` to `Course.run`."""

    def __init__(self, course: Course) -> None:
        self._course, self._job, self._control = course, course.job, course.control
        self._conversation = course.conversation
        self._checked = ""

    async def make(self) -> None:
        """Start the agent, prompt it until the checks pass or the retries run out, and close it.

        A failure is noted in the job's `Control`.
        """
        conversation, silence, failure = self._conversation, anyio.CancelScope(), None

        async def stop_at_silence() -> None:
            with silence:
                self._control.stop(await conversation.silence())

        async with background_tasks() as watching:
            watching.start_soon(stop_at_silence)
            async with conversation.open(self._course.plan):
                try:
                    failure = await self._work()
                except HostError as error:
                    # Note the error here, so that the agent is still closed in an orderly way.
                    self._control.fail(error)
                self._control.stop_timer()
                silence.cancel()
        # Some agents send their text after they have answered the prompt. So an empty or invalid
        # reply is judged only now, when the agent has closed.
        if not self._job.has_checks and not self._control.failure:
            failure = conversation.verdict()
        elif failure and failure.kind == "invalid_reply" and await self._mended_late():
            failure = None
        if failure:
            self._control.fail(failure)

    async def _work(self) -> Failure | None:
        job, attempt = self._job, 1
        text = job.prompt
        # A continued session may report, as it opens, that it is past its budget already.
        while not self._control.failure:
            await self._conversation.say(self._asking_for_shape(text))
            if self._control.failure or not job.has_checks:
                return None
            with self._conversation.kept_waiting():
                review = await self._course.review() if job.verify else None
                # The verification would run the agent's code, so stop before it if the policy
                # objects to the changes. That failure is not retried.
                if failure := self._conversation.verdict() or self._course.objection(review):
                    return failure
                shortfalls = [*await self._verify(review, attempt), *await self._check_reply()]
            if not shortfalls or attempt > job.retries:
                return shortfalls[0][0] if shortfalls else None
            problem = shortfalls[0][0].message.partition("\n")[0].rstrip(":")
            self._course.sink.note(events.Notice(f"{problem}; retry {attempt} of {job.retries}"))
            text, attempt = "\n\n".join(told for _, told in shortfalls), attempt + 1
            self._course.verified = None
        return None

    def _asking_for_shape(self, text: str) -> str:
        if self._job.schema is None:
            return text
        from agenthost.jobs.schema import request_for

        return f"{text}\n\n{request_for(self._job.schema)}".lstrip("\n")

    async def _verify(self, review: Review | None, attempt: int) -> list[Shortfall]:
        course, command = self._course, self._job.verify
        if command is None:
            return []
        course.wait_for("the verification")
        place: AbstractAsyncContextManager[Plan] = nullcontext(course.plan)
        if course.workplace and review:
            place = course.workplace.for_verifying(review.found.after, course.sink.note)
        async with place as plan:
            cwd, on_blocked = plan.folders[0].resolve(), self._conversation.note_blocked
            outcome = await verify(command, plan.launch, cwd, attempt, on_blocked)
        course.findings = replace(course.findings, verify=outcome)
        course.sink.note(events.Verified(outcome))
        if outcome.exit_code == 0:
            course.verified = review if course.plan.copy else None
            return []
        problem = f"the verification exited with status {outcome.exit_code}"
        return [(Failure("verify_failed", problem), report_of(outcome))]

    async def _mended_late(self) -> bool:
        """Whether text that arrived after the schema check has made the reply valid.

        The job's timer has been stopped by now, so the deadline is applied here.
        """
        with anyio.move_on_after(self._control.deadline - time.monotonic()):
            spoke_again = self._conversation.last_message != self._checked
            return spoke_again and not await self._check_reply()
        return False

    async def _check_reply(self) -> list[Shortfall]:
        if self._job.schema is None:
            return []
        from agenthost.jobs.schema import check_reply

        self._course.wait_for("the check of the reply")
        self._checked = self._conversation.last_message
        value, problems = await check_reply(self._job.schema, self._checked)
        self._course.findings = replace(self._course.findings, value=value)
        listed = "".join(f"\n  {problem}" for problem in problems)
        shown = self._course.plan.launch.secrets.mask(listed)
        failure = Failure("invalid_reply", f"the last message does not fit the schema:{shown}")
        return (
            [(failure, f"Your last message does not fit the schema:{listed}")] if problems else []
        )
