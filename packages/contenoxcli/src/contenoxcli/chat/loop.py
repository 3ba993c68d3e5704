"""The main loop of a chat: start the agent, then handle one message at a time."""

import math
from functools import partial
from typing import NoReturn, Protocol

import anyio

from agenthost import (
    AgentError,
    BadRequest,
    Connection,
    Failure,
    LoginRequired,
    PatchError,
    Result,
    Session,
)
from agenthost.toolkit import (
    AgentFiles,
    ChatChecks,
    Course,
    Job,
    Sink,
    WorkplaceDriver,
    failure_of,
    timed_out,
)
from agentregistry import Registry, SavedTurn
from contenoxcli.chat import slash
from contenoxcli.chat.mentions import links_in
from contenoxcli.chat.recap import recap
from contenoxcli.terminal.evidence import evidence_lines
from contenoxcli.terminal.running import fail_with
from contenoxcli.terminal.summary import patch_lines
from libacp import background_tasks
from libacp.toolkit import first

_PLACES = {"folder": "", "copy": "in a copy", "isolated": "isolated"}


class Front(Protocol):
    """A chat's user interface: it supplies the messages, and shows everything else."""

    @property
    def sink(self) -> Sink: ...
    def opened(self, conn: Connection, session: Session, files: AgentFiles) -> None: ...
    def show_recap(self, lines: list[str]) -> None: ...
    def started_anew(self, session: Session) -> None: ...
    async def next_message(self) -> str | None: ...
    def turn_ended(self) -> None: ...
    def tell(self, text: str) -> None: ...
    def show_patch(self, lines: list[str]) -> None: ...
    def turn_failed(self, failure: Failure) -> None: ...


class ChatLoop:
    """Runs a whole chat as one job.

    Its timeout applies to the start and to each turn separately. The front sends the job's prompt,
    if it has one, as the first message.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self._timeout = job.options.timeout or math.inf
        self._course: Course | None = None
        self.place = ""
        """Where the agent works, in a word or two, if that is not the user's own folder."""
        self._answered = False
        self._leaving = False
        self._work: anyio.CancelScope | None = None
        self._patience: anyio.CancelScope | None = None

    @property
    def busy(self) -> bool:
        return self._patience is not None

    def interrupt(self) -> bool:
        """Cancel the turn or slash command that is running. Return whether there was one."""
        if self._patience:
            self._patience.cancel()
        return self.busy

    def leave(self) -> None:
        """End the chat now. What the agent sends while it shuts down is still shown."""
        self._leaving = True
        if self._work:
            self._work.cancel()

    @property
    def result(self) -> Result | None:
        """The result of the chat's job, once it has one."""
        return self._course.result if self._course else None

    async def run(self, front: Front) -> None:
        course = self._course = Course(self.job, front.sink)
        self._front, self._conversation = front, course.conversation
        if failure := (await course.run(self._talk)).error:
            fail_with(failure)

    async def _talk(self, driver: WorkplaceDriver, checks: ChatChecks | None) -> None:
        self._checks, self.place = checks, _PLACES[driver.plan.terms.kind]
        self._patch_so_far, control = driver.patch_so_far, self._conversation.control
        with anyio.move_on_after(0 if self._leaving else self._timeout) as self._work:
            starting = self._work
            async with self._conversation.open(driver.plan) as (conn, session):
                starting.deadline = math.inf
                self._files = AgentFiles(conn, session, driver.workplace)
                self._front.opened(conn, session, self._files)
                if lines := recap(_transcript(self.job.options.session)):
                    self._front.show_recap(lines)
                with anyio.CancelScope() as self._work:
                    next_message = self._front.next_message
                    # An agent that dies while a message is being written is reported at once.
                    while message := await first(next_message, partial(_death_of, conn)):
                        await self._handle(message)
        if starting.cancelled_caught and not self._leaving:
            control.fail(timed_out(self._timeout, control.awaited))

    async def _verify(self) -> str:
        if self._checks is None:
            raise BadRequest("this chat has no check to run", hint=("needs", "--verify LINE"))
        evidence = await self._checks.run_now()
        reasons = evidence.reasons if evidence.verdict in ("weakened", "failed") else ()
        return "\n".join([f"Verdict: {evidence.verdict}", *evidence_lines(evidence), *reasons])

    async def _handle(self, message: str) -> None:
        session = self._conversation.session
        assert session is not None
        command = slash.our_command(session, message)
        if command and command[0] == "exit":
            self.leave()
            return
        self._conversation.wait_for("answer")
        patience = self._patience = anyio.move_on_after(self._timeout)
        failure = None
        try:
            if command and command[0] == "diff":
                with patience:
                    self._front.show_patch(patch_lines(await self._patch_so_far()))
            elif command and command[0] == "verify":
                with patience:
                    self._front.tell(await self._verify())
            elif command and command[0] == "new":
                with patience:
                    await self._start_anew(session, command[1])
            elif command:
                with patience:
                    self._front.tell(await slash.carry_out(session, *command))
            else:
                failure = await self._turn(session, message, patience)
        except (AgentError, BadRequest, PatchError) as error:
            # If the agent has never answered, no turn can succeed without a login, so end the chat.
            if isinstance(error, LoginRequired) and not self._answered:
                raise
            failure = failure_of(error)
        finally:
            self._patience = None
        if patience.cancelled_caught and anyio.current_time() >= patience.deadline:
            failure = timed_out(self._timeout, f"{self.job.agent_name} to answer")
        elif patience.cancelled_caught:
            self._front.tell("Cancelled.")
            # The agent stopped because the person cancelled the turn, which is no failure.
            failure = None if failure and failure.kind == "stopped" else failure
        if failure:
            self._front.turn_failed(self._conversation.explained(failure))

    async def _start_anew(self, old: Session, argument: str) -> None:
        if argument:
            raise BadRequest("/new takes no words; send your message after it")
        try:
            await self._conversation.start_anew()
        finally:
            # A cancel may come after the switch, while the old session is being closed.
            if (session := self._conversation.session) and session is not old:
                self._front.started_anew(session)

    async def _turn(
        self, session: Session, text: str, patience: anyio.CancelScope
    ) -> Failure | None:
        silence = None

        async def cancel_when_told() -> None:
            nonlocal silence
            with patience:
                silence = await self._conversation.silence()
            self._conversation.wait_for("stop")
            await session.cancel()

        try:
            async with background_tasks() as tasks:
                tasks.start_soon(cancel_when_told)
                await self._conversation.say(text, links_in(text, self._files.find))
        finally:
            self._front.turn_ended()
        self._answered = True
        # A failure that would end `contenox run` fails only this turn, so clear it.
        control = self._conversation.control
        stopped_for, control.failure = control.failure, None
        return silence or stopped_for or self._conversation.failure_of_turn()


def _transcript(session: str | None) -> list[SavedTurn]:
    if session is None:
        return []
    with Registry.open() as registry:
        return registry.sessions.transcript(session) if registry.sessions.find(session) else []


async def _death_of(conn: Connection) -> NoReturn:
    raise await conn.wait_failed()
