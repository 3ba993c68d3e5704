"""A job's running agent and its session. Everything that they do is reported as events."""

from __future__ import annotations

import math
import re
from collections.abc import AsyncIterator, Iterator, Sequence, Set
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agenthost.errors import AgentError, AgentFailed, BadRequest, Hint, LoginRequired
from agenthost.guard.local_calls import terminal_command
from agenthost.guard.questions import Ask
from agenthost.harness.connect import connect_launch
from agenthost.harness.harness import Elicit, Harness
from agenthost.jobs.blocked_hosts import BlockedHosts
from agenthost.jobs.budget import Budget
from agenthost.jobs.control import Control
from agenthost.jobs.job import Job
from agenthost.jobs.masking import KeyMasker
from agenthost.jobs.plan import Plan
from agenthost.jobs.silence import Silence
from agenthost.launch.running import RunningAgent
from agenthost.policy.actions import as_line
from agenthost.profiles.profile import CHAIN_PROFILE, built_in
from agenthost.sandbox.site import ApiKey
from agenthost.secrets import Secrets
from agenthost.session.connection import Connection, launch_of
from agenthost.session.login import logged_in
from agenthost.session.login_links import LoginLinks
from agenthost.session.named import open_named, pass_name_on
from agenthost.session.session import Session, driver_of
from agenthost.session.successor import open_successor, retire
from agenthost.state import events
from agenthost.state.result import (
    Failure,
    Result,
    failure_of_turn,
    result_of,
    unasked_change,
    with_stderr,
)
from agenthost.state.turn import Permission, ToolCall, Turn
from agenthost.threads import in_thread
from agentregistry import Registry
from libacp import Tap
from libacp import schema as s
from libacp.toolkit import processes_of

# Slash commands with which an agent drops its context.
_FORGETS = re.compile(r"/(clear|reset|new)(?=\s|$)")

MAX_OBSTACLES = 10
_RECORDED_OUTPUT_CHARACTERS = 8000


class Sink:
    """Receives a job's events. Each output form is a subclass.

    `ask` and `elicit` are as for a `Harness`.
    """

    ask: Ask | None = None
    elicit: Elicit | None = None
    needs_text = True
    """Whether the result must hold the reply. A sink that prints it as it arrives can say no."""
    needs_each_chunk = False
    """If not, chunks of the reply that arrive together come as one update, which is quicker."""

    async def update(self, event: events.Updated) -> None:
        """Handle an update. Nothing more is read from the agent until this returns."""

    def note(self, event: events.Event) -> None:
        """Handle any event other than an update."""


class Unwatched(Sink):
    """The sink of a job that runs where nobody sees it. Its reply is read from its record."""

    needs_text = False


class Conversation(Harness):
    """The harness of a job: it starts the agent, sends prompts, and reports to a `Sink`.

    Call `begin` with the job, enter `open`, and call `say` for each turn. Meanwhile it enforces the
    job's budget and measures the agent's silence. `result` sums up the turns.
    """

    conn: Connection | None = None
    session: Session | None = None
    login_status: s.AuthStatusResponse | None = None
    """What the agent said of its login, in a job that `checks_login`."""

    may_stay = False
    """Whether the agent may be kept for later jobs."""

    _agent: RunningAgent | None = None
    _own_processes: Set[int] = frozenset()
    """The processes from before the first turn: parts of the agent, such as its MCP servers."""

    def begin(self, job: Job, sink: Sink, control: Control) -> None:
        """Reset all the state that belongs to one job.

        This takes the place of `__init__`, because a `KeptConversation` serves several jobs.
        """
        Harness.__init__(self, job.policy, ask=sink.ask, elicit=sink.elicit)
        self.job, self.sink, self.control = job, sink, control
        self._takes_joined_chunks = not sink.needs_each_chunk
        self.started = False
        self._attachments: list[s.ContentBlock] = []
        self._silence = Silence(job.options.idle_timeout or math.inf, self._waits_for_us)
        self._showing = self._checking = False
        self._budget = Budget(job.options.max_steps, job.options.max_cost)
        self._blocked_hosts = BlockedHosts(lambda event: self.sink.note(event))
        self._held_back: set[str] = set()
        """Blocked hosts that the agent usually does without. They are reported if it fails."""
        self._earlier_turns: list[Turn] = []
        self._last_jobs_turn = self.session.turn if self.session else None
        self._earlier_sessions: list[Session] = []
        self._secrets = Secrets()
        self._without_keys = KeyMasker(self._secrets.mask_keys)
        self._refused: set[str] = set()
        self._obstacles: set[str] = set()
        self._commands: dict[tuple[str, str], str] = {}
        """The command of each terminal whose output is yet to be recorded."""

    @asynccontextmanager
    async def open(self, plan: Plan) -> AsyncIterator[tuple[Connection, Session]]:
        """Start the agent and open the job's session. The agent is closed when the block ends."""
        options, launch, folders = self.job.options, plan.launch, plan.folders
        self._announce(plan)
        async with AsyncExitStack() as stack:
            stack.enter_context(self._explaining_failure())
            taps = [_recording_tap(options.record, stack)] if options.record else []
            taps += [lambda *_: self._silence.broken()] if options.idle_timeout else []
            self.wait_for("start")
            connecting = connect_launch(launch, self, tap=_joined(taps), on_start=self._started)
            conn = self.conn = await stack.enter_async_context(connecting)
            self._give_notices(conn)
            self.wait_for("open a session")
            if options.session is not None:
                terms = plan.terms.masked(launch.secrets.mask).as_json()
                place = {"cwd": plan.cwd, "copy": plan.copy, "terms": terms}
                registry = stack.enter_context(Registry.open())
                opening = open_named(conn, registry, options.session, folders, place)
                session = await stack.enter_async_context(opening)
            else:
                session = await conn.new_session(folders[0], folders[1:])
            self.session = session
            if self.job.checks_login:
                # Only now, since codex may log in by itself as a session opens.
                self.login_status = await conn.login_status(required=True)
            for option, value in options.settings.items():
                if option != "mode" or options.mode:  # Otherwise the launch has set it.
                    await session.set_option(option, value)
            if plan.terms.checks or self.may_stay or conn.profile:
                self._own_processes = await in_thread(self._processes)
            self._opened(conn, session, plan)
            yield conn, session
            self.wait_for("exit")
            # Close before the transcript is saved, so that it includes any text that comes late.
            await conn.close()
            await self._show(self._without_keys.rest())
            self._closed()

    def _announce(self, plan: Plan) -> None:
        self.policy, self._secrets = plan.launch.policy, plan.launch.secrets
        self._without_keys = KeyMasker(self._secrets.mask_keys)
        self.sink.note(events.Starting(self._secrets))

    def _opened(self, conn: Connection, session: Session, plan: Plan) -> None:
        self.sink.note(events.SessionOpened(session.id))
        self._attachments = list(map(conn.attach, plan.files))

    def _closed(self) -> None:
        if self._budget.cost_is_unknown:
            self._notice(f"{self.job.agent_name} reported no cost, so its limit had no effect")

    async def start_anew(self) -> Session:
        """Go on in a new session of the same agent. If that fails, the old one stays in use."""
        assert self.conn is not None and self.session is not None
        old = self.session
        self.wait_for("open a session")
        new = await open_successor(self.conn, old)
        self.session = new
        self._earlier_sessions.append(old)
        self._earlier_turns.append(old.turn)
        self._budget.next_session()
        self.sink.note(events.SessionOpened(new.id))
        await pass_name_on(old, new)
        await retire(old, new)
        return new

    async def say(self, text: str, links: Sequence[s.ContentBlock] = ()) -> None:
        """Run one turn. The job's attached files are sent with the first."""
        assert self.session is not None
        self._checking = False
        self._silence.broken()
        self.wait_for("answer")
        prompt = [*([text] if text else ()), *links, *self._attachments]
        driver = driver_of(self.session)
        # After such a command claude switches to a new session id, and ACP gives it no way to tell
        # us. The saved id then refers to the session as it was before.
        if (name := self.job.options.session) and (command := _FORGETS.match(text)):
            self._notice(
                f"the session {name!r} may later resume from before this {command[0]}; "
                "to start anew for good, use another name, or //new in a chat"
            )
        # A slash command may have nothing to say, and a chain prints only what its author wants.
        is_chain = self.conn is not None and self.conn.profile == CHAIN_PROFILE
        is_command = re.match(r"/[\w:.-]+(\s|$)", text) is not None
        self._may_be_silent = not self.job.must_speak and (is_chain or is_command)
        if driver.guard.state.prompted:
            self._earlier_turns.append(self.session.turn)
        self.sink.note(events.Prompted(text))
        collect = self.sink.needs_text or self.job.schema is not None
        sending = partial(driver.prompt, prompt, collect=collect)
        with self._explaining_failure():
            await logged_in(driver.caller, sending)
        await self._show(self._without_keys.rest())
        self._attachments = []
        await self._name_background_commands(self.session.turn)

    async def _name_background_commands(self, turn: Turn) -> None:
        ended = [call for call in turn.tool_calls if call.ended and call._known.kind == "execute"]
        # We list the agent's processes before and after the turn. That takes little time next to
        # the start of a known agent, but would slow a small custom one, so it needs a profile.
        if not (ended and turn.stop_reason == "end_turn" and self.conn and self.conn.profile):
            return
        from agenthost.jobs.background import still_running  # psutil is slow to import.

        for call in await in_thread(lambda: still_running(ended, self.left_running())):
            title = " ".join(self._secrets.mask(call.title or call.id).split())
            problem = f"{self.job.agent_name} ended its turn with a command still running"
            self._notice(f"{problem}, which stops when the agent does: {title:.200}")

    def failure_of_turn(self) -> Failure | None:
        """The failure of the last turn, if any.

        Also warns of tool calls that it left unfinished.
        """
        assert self.session is not None
        turn, name = self.session.turn, self.job.agent_name
        if turn.stop_reason == "end_turn":
            for call in driver_of(self.session).guard.left_running():
                title = self._secrets.mask(call.title or call.id)
                self._notice(f"{name} ended its turn with a tool call unfinished: {title:.200}")
        failure = failure_of_turn(name, turn, self._secrets, may_be_silent=self._may_be_silent)
        if failure and turn.stop_reason == "end_turn":
            self._report_held_back()
        return failure

    async def silence(self) -> Failure:
        """Wait until the agent has been silent for `idle_timeout`, and return that failure."""
        await self._silence.too_long()
        seconds, awaited = self.job.options.idle_timeout, self.control.awaited
        problem = f"timed out after {seconds:g} s of silence, waiting for {awaited}"
        return Failure("timeout", problem, hint=("idle_timeout",))

    def asks_first(self) -> tuple[bool | None, str]:
        """Whether the agent asks before it acts (None if unknown), and an explanation."""
        assert self.conn is not None and self.session is not None
        if (profile := launch_of(self.conn).profile) is None:
            return None, "unknown: it has no profile"
        if profile.cannot_ask:
            return False, f"no: it cannot be made to ask about {' or '.join(profile.cannot_ask)}"
        if profile.ask_mode and not profile.asks_in(self.session.mode):
            return None, f"unknown: it is not in the mode {profile.ask_mode!r}"
        return True, "yes"

    def explained(self, failure: Failure) -> Failure:
        return with_stderr(failure, self._agent.stderr) if self._agent else failure

    def result(self, error: Failure | None) -> Result:
        error = error and self.explained(error)
        result = Result(self.job.agent_name)
        if self.session and self._turns:
            result = result_of(result.agent, self._turns, with_text=self.sink.needs_text)
            result = replace(result, session_id=self.session.id, model=self.session.model)
        result = self._without_keys.result(result)
        return replace(result, error=error, blocked_hosts=self._blocked_hosts.names)

    def breach(self) -> Failure | None:
        """The first denial or unasked action, for which a strict job fails."""
        mask, turns = self._secrets.mask, self._turns
        for call in (call for turn in turns for call in turn.unasked):
            return Failure("unasked", f"the agent did not ask first: {mask(call.title):.200}")
        for each in (p for turn in turns for p in turn.permissions if p.outcome == "denied"):
            return Failure("denied", mask(f"the agent was denied: {each.title}")[:250])
        return None

    def note_blocked(self, host: str) -> None:
        self._blocked_hosts.add(host, self._secrets)

    def _agent_was_blocked(self, host: str) -> None:
        """Report a host that the agent's sandbox blocked, unless the agent does without it."""
        if not (self._agent and self._agent.sandbox):
            return
        own = (launch_of(self.conn) if self.conn else self._agent.launch).profile
        # A chain shares its sandbox with the agents that it delegates to.
        profiles = list(built_in().values()) if own and own.name == CHAIN_PROFILE else [own]
        is_busy = bool(self.session and driver_of(self.session).guard.left_running())
        if not any(each and each.does_without(host, in_tool_call=is_busy) for each in profiles):
            self.note_blocked(host)
        elif not any(each and each.does_without(host, in_tool_call=True) for each in profiles):
            self._held_back.add(host)
            # The proxy tells of a host only once, and a command may yet need this one.
            self._agent.sandbox.forget_blocked()

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (AgentFailed, AgentError) as error:
            if not isinstance(error, LoginRequired):
                self._report_held_back()
            raise

    def _report_held_back(self) -> None:
        for host in sorted(self._held_back):
            self.note_blocked(host)

    def approved_change(self, path: Path) -> bool:
        """Whether a change of this resolved path was allowed in any of the job's sessions."""
        sessions = filter(None, [*self._earlier_sessions, self.session])
        return any(driver_of(each).guard.approved_change(path) for each in sessions)

    @property
    def keys_outside(self) -> Sequence[ApiKey]:
        """The API keys for which the agent and its delegates got placeholders."""
        return self._agent.sandbox.keys if self._agent and self._agent.sandbox else ()

    def left_running(self) -> set[int]:
        """The ids of the processes that the agent or its terminals began in a turn. This blocks."""
        return self._processes() - self._own_processes

    def _processes(self) -> set[int]:
        terminals = driver_of(self.session).callbacks.terminals if self.session else None
        own = processes_of(self._agent.stream) if self._agent else ()
        return {*own, *(terminals.processes() if terminals else ())}

    @property
    def last_message(self) -> str:
        assert self.session is not None
        return self._without_keys("".join(self.session.turn.messages[-1:]))

    def pause_idle_timeout(self) -> None:
        """Stop counting the agent's silence until its next turn, during work of our own."""
        self._checking = True

    @property
    def _turns(self) -> list[Turn]:
        latest = [self.session.turn] if self.session else []
        turns = dict.fromkeys([*self._earlier_turns, *latest])
        return [turn for turn in turns if turn is not self._last_jobs_turn]

    def wait_for(self, to: str) -> None:
        """Report that the job now waits for the agent to do something, such as "answer"."""
        self.control.awaited = f"{self.job.agent_name} to {to}"
        self.sink.note(events.Waiting(self.control.awaited))

    async def on_update(self, session: Session, update: s.SessionUpdate) -> None:
        if session in self._earlier_sessions:
            return
        # What an agent says as its session opens is kept, even if the opening then fails.
        self.session = self.session or session
        call = None
        if type(update) is s.AgentMessageChunk:
            pass  # Most updates are these, and naming the other classes would create them.
        elif type(update) is s.ToolCall or type(update) is s.ToolCallProgress:
            call = session.tool_call(update.tool_call_id)
            await self._stop_if(self._budget.spend_step(call))
        elif type(update) is s.UsageUpdate:
            await self._stop_if(self._budget.spend_money(update.cost))
        reply = driver_of(session).guard.state.reply_in(update)
        event = events.Updated(session.id, update, session.update_as_sent, call, reply)
        await self._show(self._without_keys.updates(event))
        if call and call.status == "failed":
            self._note_obstacles(call)

    async def _show(self, updates: Sequence[events.Updated]) -> None:
        self._showing = True
        try:
            for update in updates:
                await self.sink.update(update)
        finally:
            self._showing = False
            self._silence.broken()

    def _note_obstacles(self, failed: ToolCall) -> None:
        """Say, once for each, what a tool call may have failed on because of the sandbox."""
        sandbox = self._agent.sandbox if self._agent else None
        for obstacle in sandbox.obstacles_in(failed._output) if sandbox else ():
            if obstacle.message not in self._obstacles and len(self._obstacles) < MAX_OBSTACLES:
                self._obstacles.add(obstacle.message)
                self.sink.note(events.Notice(obstacle.message, obstacle.hint))

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        await self._stop_if(self._budget.spend_request())
        return await super().request_permission(request)

    async def create_terminal(self, request: s.CreateTerminalRequest) -> s.CreateTerminalResponse:
        created = await super().create_terminal(request)
        self._commands[request.session_id, created.terminal_id] = as_line(terminal_command(request))
        return created

    async def terminal_output(self, request: s.TerminalOutputRequest) -> s.TerminalOutputResponse:
        read, key = (
            await super().terminal_output(request),
            (request.session_id, request.terminal_id),
        )
        if read.exit_status and key in self._commands:
            output = self._secrets.mask(read.output)[-_RECORDED_OUTPUT_CHARACTERS:]
            self.sink.note(events.TerminalEnded(key[1], self._commands.pop(key), output))
        return read

    async def _stop_if(self, overspent: Failure | None) -> None:
        if overspent and self.session:
            self.control.fail(overspent)
            await self.session.cancel()

    def on_permission(self, session: Session, permission: Permission) -> None:
        self.sink.note(self._without_keys(events.Decided(permission)))

    def on_unasked(self, session: Session, call: ToolCall) -> None:
        stops_turn = session.turn.changed_files_unasked
        self.sink.note(self._without_keys(events.WentUnasked(call, stops_turn)))
        if stops_turn:
            self.control.fail(unasked_change(call, self._secrets))

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        response = await super().create_elicitation(request)
        if self.sink.elicit is None:
            self.sink.note(events.Declined(request.message))
        return response

    async def extension_request(self, method: str, params: Any) -> Any:
        profile = self.conn and launch_of(self.conn).profile
        if method not in (*self._refused, *(profile.optional_requests if profile else ())):
            self._refused.add(method)
            shown = self._secrets.mask(method)
            self._notice(f"refused a request of {self.job.agent_name}'s own, {shown!r:.100}")
        return await super().extension_request(method, params)

    def _notice(self, message: str, hint: Hint = ()) -> None:
        self.sink.note(events.Notice(message, hint))

    def _started(self, agent: RunningAgent) -> None:
        def show(line: str) -> None:
            self._notice(f"{self.job.agent_name} prints: {self._secrets.mask(line)}")

        self._agent, self.started = agent, True
        if agent.sandbox:
            agent.sandbox.on_blocked = self._agent_was_blocked
        agent.watch_stderr(LoginLinks(show).feed)

    def _waits_for_us(self) -> bool:
        serving = self.conn is not None and self.conn.remote.conn.requests_in_flight > 0
        return self._showing or self._checking or serving

    def _give_notices(self, conn: Connection) -> None:
        # An isolated agent need not ask first, so the warning that it may not is left out, unless
        # the user has restricted it further.
        launch, is_restricted = launch_of(conn), self.job.policy_is_chosen or self.job.options.deny
        if (is_restricted or not launch.site.sealed) and (notice := launch.notice):
            self._notice(*notice)
        if launch.own_sandbox_fails and not launch.is_unconfined:
            self._notice(
                f"as root, {conn.name} cannot start its own sandbox inside this one, so only the "
                "commands that it asks about will run; work as another user, or allow everything"
            )
        if self.keys_outside:
            from agenthost.launch.keys import misses_served_settings

            if misses_served_settings(launch, self.keys_outside):
                problem = f"with a placeholder for its key, {conn.name} does not fetch any settings"
                self._notice(f"{problem} that your organisation has made for it", ("real_key",))
        can = conn.capabilities
        if self.job.options.session and not (can.load_session or can.session_capabilities.resume):
            limit = f"{conn.name} cannot continue a session; only the transcript is saved"
            self._notice(limit)


def _joined(taps: Sequence[Tap]) -> Tap | None:
    def tap(direction: Any, line: bytes) -> None:
        for each in taps:
            each(direction, line)

    return tap if taps else None


def _recording_tap(path: Path, stack: AsyncExitStack) -> Tap:
    from libacp.recording import Recorder, RecordingError

    try:
        return stack.enter_context(Recorder(path))
    except RecordingError as error:
        raise BadRequest(f"{error}; name another file", hint=("record",)) from error
