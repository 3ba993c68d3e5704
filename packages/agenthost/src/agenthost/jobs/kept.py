"""`--keep`: an agent that stays running from one job of a named session to the next.

Keeping it must only save time, and never change an outcome. In any doubt the agent is closed, and
the next job starts it as usual.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from agenthost.jobs.control import Control
from agenthost.jobs.conversation import Conversation, Sink
from agenthost.jobs.job import Job
from agenthost.jobs.plan import Plan
from agenthost.policy import Policy
from agenthost.session.connection import Connection
from agenthost.session.session import Session, driver_of
from libacp import AcpError, RpcError
from libacp.toolkit import Held

ANSWER_SECONDS = 2.0


class KeptConversation(Conversation):
    """A `Conversation` that reuses the last job's agent when that is safe.

    `used_elsewhere` returns whether another process has used the session since the last job, in
    which case the running agent has missed some turns.
    """

    def __init__(self, used_elsewhere: Callable[[], bool]) -> None:
        self._used_elsewhere = used_elsewhere
        self._held: Held[tuple[Connection, Session]] | None = None
        self._conditions: object = None
        self._opening_mode: str | None = None

    @property
    def is_running(self) -> bool:
        return self._held is not None and self.conn is not None and not self.conn.closed

    @asynccontextmanager
    async def open(self, plan: Plan) -> AsyncIterator[tuple[Connection, Session]]:
        try:
            conn, session = await self._resume(plan) or await self._start(plan)
            yield conn, session
            # Some agents send text after their answer. The ping lets it arrive, as a close would.
            stays = self._is_fit_to_keep() and await self._answers()
            await (self._rest() if stays else self.close())
        except BaseException:
            with anyio.CancelScope(shield=True):
                cancelled = self.control.failure and self.control.failure.kind == "interrupted"
                await (self._rest() if cancelled and self._is_fit_to_keep() else self.close(0))
            raise

    def idle(self) -> None:
        """Enter the state between jobs, in which events are dropped and every request is denied."""
        self.begin(Job(self.job.agent, policy=Policy.deny_all()), Sink(), Control())

    async def close(self, within: float = float("inf")) -> None:
        if held := self._held:
            held.release(within)
            await held.ended.wait()
            self._held = None

    async def _resume(self, plan: Plan) -> tuple[Connection, Session] | None:
        """Reuse the running agent if it suits this plan. Otherwise close it, and return None."""
        policy, self.policy = self.policy, Policy.deny_all()
        is_stale = self._used_elsewhere() or _start_conditions(plan) != self._conditions
        if is_stale or not (self.is_running and await self._answers()):
            sink, self.sink = self.sink, Sink()  # Its last words are no part of this job.
            await self.close(ANSWER_SECONDS)
            self.sink, self.policy = sink, policy
            self.conn = self.session = self._agent = None
            return None
        assert self.conn and self.session
        self.started = True
        driver_of(self.session).guard.begin_job()
        if self._agent and self._agent.sandbox:
            self._agent.sandbox.forget_blocked()
        self._announce(plan)
        self._give_notices(self.conn)
        self._opened(self.conn, self.session, plan)
        return self.conn, self.session

    async def _start(self, plan: Plan) -> tuple[Connection, Session]:
        self._held = Held(Conversation.open(self, plan)).start()
        self._conditions = _start_conditions(plan)
        conn, session = await self._held.get()
        self._opening_mode = session.mode
        return conn, session

    def _is_fit_to_keep(self) -> bool:
        """Whether the next job would find the agent as it would find a freshly started one.

        It would not after a switch of mode, an "always" approval, or a failure.
        """
        if not (self.may_stay and self.is_running and self.session) or self.job.options.record:
            return False
        driver, failure = driver_of(self.session), self.control.failure
        is_as_opened = (
            self.session.mode == self._opening_mode and not driver.guard.has_lasting_approval
        )
        ended_well = driver.unanswered is None and (not failure or failure.kind == "interrupted")
        return is_as_opened and ended_well

    async def _answers(self) -> bool:
        """Whether the agent responds to a ping. An error such as "method not found" counts."""
        assert self.conn is not None
        with anyio.move_on_after(ANSWER_SECONDS), suppress(AcpError):
            with suppress(RpcError):
                await self.conn.remote.conn.request("_contenox/ping", {})
            return True
        return False

    async def _rest(self) -> None:
        """End the job but leave the agent running: stop its terminals, and save the transcript."""
        assert self.session is not None
        self.policy, driver = Policy.deny_all(), driver_of(self.session)
        await driver.callbacks.terminals.release_all()
        if driver.transcript:
            driver.transcript.settle()
        self._closed()


def _start_conditions(plan: Plan) -> object:
    """Everything that determines how the agent is started. It is reused only if this is equal.

    The environment is left out, since it is that of the keeper's own process.
    """
    options, site = (
        plan.job.options,
        replace(plan.launch.site, env={}, withheld={}, start_folder=None),
    )
    tapped = options.record, options.idle_timeout is not None
    folders = [_identity_of(folder) for folder in (plan.cwd, *plan.folders)]
    return replace(plan.launch, site=site), folders, plan.copy, options.settings, tapped


def _identity_of(folder: Path) -> tuple[int, int] | None:
    """A folder's device and inode. If it was replaced, the agent is still in the old one."""
    with suppress(OSError):
        status = folder.stat()
        return status.st_dev, status.st_ino
    return None
