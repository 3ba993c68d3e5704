"""A job's agent and session, open for prompts, with all that happens told as events."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.guard.questions import Ask
from agenthost.harness.connect import connect_launch
from agenthost.harness.harness import Elicit, Harness
from agenthost.jobs.control import Control
from agenthost.jobs.job import Job
from agenthost.launch.command import as_agent
from agenthost.launch.launch import plan_launch
from agenthost.session.connection import Connection, launch_of
from agenthost.session.named import named_session
from agenthost.session.session import Session
from agenthost.state import events
from agenthost.state.result import Failure, Result, unasked_change, verdict
from agenthost.state.turn import Permission, ToolCall
from agentregistry import Registry
from libacp import Tap
from libacp import schema as s


class Sink:
    """Takes a job's events. `ask` and `elicit` are as for a `Harness`."""

    ask: Ask | None = None
    elicit: Elicit | None = None
    needs_text = True
    """A sink that shows the reply as it comes can do without the copy in the result."""

    async def update(self, event: events.Updated) -> None:
        """Nothing more is read from the agent until this returns."""

    def note(self, event: events.Event) -> None:
        """Every event but an update."""


class Conversation(Harness):
    """`control` times the job, and can stop it from outside. It learns here what is awaited."""

    conn: Connection | None = None
    session: Session | None = None

    def __init__(self, job: Job, sink: Sink, control: Control | None = None) -> None:
        super().__init__(job.policy, ask=sink.ask, elicit=sink.elicit)
        self.job = job
        self._sink = sink
        self.control = control or Control()
        self._attachments: list[s.ContentBlock] = []

    @asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Connection, Session]]:
        """Start the agent. When the block ends, its last words are taken, and it is reaped."""
        job, settings = self.job, dict(self.job.settings)
        async with AsyncExitStack() as stack:
            needs_registry = isinstance(job.agent, str) or job.session is not None
            registry = stack.enter_context(Registry.open()) if needs_registry else None
            named = registry and isinstance(job.agent, str) and registry.resolve(job.agent)
            agent, folders = named or as_agent(job.agent), self._folders(registry)
            mode = job.mode or settings.pop("mode", None)
            launch = plan_launch(
                agent,
                job.policy,
                can_ask=self.can_ask,
                mode=None if mode is None else str(mode),
                folders=folders,
                sandbox=job.sandbox,
                sandbox_write=job.sandbox_write,
            )
            # These would be refused later too, but only after the agent's slow start.
            launch.session_folders(folders[0], folders[1:])
            _check_readable(job)
            tap = _recorder(job.record, stack) if job.record else None
            self._secrets = launch.secrets
            self._sink.note(events.Starting(launch.secrets))
            self.wait_for("start")
            connecting = connect_launch(launch, self, tap=tap)
            conn = self.conn = await stack.enter_async_context(connecting)
            self._give_notices(conn)
            self.wait_for("open a session")
            if registry and job.session is not None:
                opening = named_session(conn, registry, job.session, folders[0], job.add_dir)
                session = await stack.enter_async_context(opening)
            else:
                session = await conn.new_session(folders[0], job.add_dir)
            self.session = session
            for option, value in settings.items():
                await session.set_option(option, value)
            self._sink.note(events.SessionOpened(session.id))
            self._attachments = list(map(conn.attach, job.files))
            yield conn, session
            self.wait_for("exit")
            # Before the transcript is saved, so that it has the agent's late words too.
            await conn.close()

    async def say(self, text: str) -> Failure | None:
        """Run one turn, and give its verdict. The job's files go with the first."""
        assert self.session is not None
        self.wait_for("answer")
        prompt = [*([text] if text else ()), *self._attachments]
        turn = await self.session.prompt(prompt, collect=self._sink.needs_text)
        self._attachments = []
        return verdict(self.job.agent_name, turn, self._secrets)

    def result(self, error: Failure | None) -> Result:
        if self.session is None:
            return Result(self.job.agent_name, error=error)
        turn = self.session.turn
        return Result(
            self.job.agent_name,
            session_id=self.session.id,
            stop_reason=turn.stop_reason,
            text=turn.text if self._sink.needs_text else "",
            tool_calls=turn.tool_calls,
            permissions=turn.permissions,
            unasked=turn.unasked,
            usage=turn.usage,
            error=error,
        )

    def wait_for(self, to: str) -> None:
        self.control.awaited = f"{self.job.agent_name} to {to}"
        self._sink.note(events.Waiting(self.control.awaited))

    async def on_update(self, session: Session, update: s.SessionUpdate) -> None:
        # What an agent says as its session opens is kept, even if the opening then fails.
        self.session = session
        call = None
        if type(update) is s.ToolCall or type(update) is s.ToolCallProgress:
            call = session.tool_call(update.tool_call_id)
        await self._sink.update(events.Updated(session.id, update, session.update_as_sent, call))

    def on_permission(self, session: Session, permission: Permission) -> None:
        self._sink.note(events.Decided(permission))

    def on_unasked(self, session: Session, call: ToolCall) -> None:
        self._sink.note(events.WentUnasked(call, session.turn.changed_files_unasked))
        if session.turn.changed_files_unasked:
            self.control.fail(unasked_change(call, self._secrets))

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        response = await super().create_elicitation(request)
        if self._sink.elicit is None:
            self._sink.note(events.Declined(request.message))
        return response

    def _folders(self, registry: Registry | None) -> list[Path]:
        """The working folder, then the others. A continued session keeps its own."""
        job, saved = self.job, None
        if registry and job.session is not None:
            with registry.sessions.lock(job.session):
                saved = registry.sessions.find_with(job.session, job.agent_name)
        earlier = map(Path, saved.additional_directories if saved else ())
        return [job.cwd or Path(saved.cwd if saved else "."), *job.add_dir, *earlier]

    def _give_notices(self, conn: Connection) -> None:
        if warning := launch_of(conn).warning:
            self._sink.note(events.Notice(warning, () if conn.sandboxed else ("sandbox",)))
        can = conn.capabilities
        if self.job.session and not (can.load_session or can.session_capabilities.resume):
            limit = f"{conn.name} cannot continue a session; only the transcript is saved"
            self._sink.note(events.Notice(limit))


def _check_readable(job: Job) -> None:
    for path in job.files:
        if not os.access(path, os.R_OK) or path.is_dir():
            raise BadRequest(f"cannot attach {path}: it is not a file that can be read")


def _recorder(path: Path, stack: AsyncExitStack) -> Tap:
    from libacp.recording import Recorder, RecordingError

    try:
        return stack.enter_context(Recorder(path))
    except RecordingError as error:
        raise BadRequest(f"{error}; name another file", hint=("record",)) from error
