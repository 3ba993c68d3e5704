"""The harness of a one-turn command: the reply goes to stdout, and the rest to stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from agenthost import Harness, Permission, Policy, Session, ToolCall
from contenoxcli.driving.person import TerminalPerson
from contenoxcli.failure import Failure
from contenoxcli.render import progress, result
from contenoxcli.render.output import Output
from contenoxcli.render.status import Status
from contenoxcli.render.text import note
from contenoxcli.running import Control
from libacp import schema as s

Form = Literal["text", "json", "ndjson"]
_HELD_CHARACTERS = 1024**2


class Reporter(Harness):
    def __init__(
        self, policy: Policy, form: Form, output: Output, control: Control, *, may_ask: bool
    ) -> None:
        device = TerminalPerson.device() if may_ask else None
        person = TerminalPerson(device, self._asking) if device else None
        super().__init__(
            policy, ask=person.ask if person else None, elicit=person.elicit if person else None
        )
        self._form = form
        self._output = output
        self._control = control
        self._status = Status(output)
        self._progress = progress.Progress()
        self._flags_apply = may_ask
        self._held: _Held | None = None
        self.session: Session | None = None
        self.shown = False
        """Whether the agent gave anything to show."""

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self._output.keep_flowing, self._control.stop)
        tasks.start_soon(self._status.keep_showing)

    def wait_for(self, awaited: str) -> None:
        self._control.awaited = awaited
        self._status.wait_for(awaited)

    def session_opened(self, session: Session) -> None:
        self.session = session
        self._event("session", session_id=session.id)

    def finish(self) -> None:
        self._status.clear()
        self._output.end_line()
        if self.session and self.session.turn.usage:
            self._note(progress.usage_line(self.session.turn.usage))

    async def on_update(self, session: Session, update: s.SessionUpdate) -> None:
        self.session = session
        if type(update) is s.AgentMessageChunk and type(update.content) is s.TextContent:
            text = update.content.text
            self.shown = self.shown or bool(text.strip())
            if self._form == "text" and self._held and self._output.shares_terminal:
                self._held.add(self._output.add_text, text)
            elif self._form == "text":
                self._output.add_text(text)
        elif lines := self._progress.lines(session, update):
            self.shown = True
            for line in lines:
                await self._output.wait_for_stderr()
                self._note(line)
        if self._form == "ndjson":
            self._event("update", session_id=session.id, update=session.update_as_sent)
        if self._output.full:
            await self._output.flush()
        if self._held and self._held.size > _HELD_CHARACTERS:
            await self._held.released.wait()

    async def create_elicitation(
        self, request: s.CreateElicitationRequest
    ) -> s.CreateElicitationResponse:
        response = await super().create_elicitation(request)
        if not self.can_ask:
            self._note(progress.declined_line(request.message))
        return response

    def on_permission(self, session: Session, permission: Permission) -> None:
        self._event("permission", **result.permission_json(permission))
        if permission.outcome == "denied":
            self._note(progress.denial_line(permission, hint=self._flags_apply))

    def on_unasked(self, session: Session, call: ToolCall) -> None:
        self._event("unasked", **result.tool_call_json(call))
        self._note(progress.unasked_line(call))
        if session.turn.changed_files_unasked:
            self._control.fail(Failure("unasked", progress.changed_files_message(call)))

    def _event(self, kind: str, /, **fields: object) -> None:
        if self._form == "ndjson":
            self._output.add_json({"type": kind, **fields})

    def _note(self, text: str) -> None:
        if self._held:
            self._held.add(self._note, text)
            return
        self._status.clear()
        self._output.make_way()
        note(text)

    @contextmanager
    def quiet(self) -> Iterator[None]:
        with self._status.paused():
            self._output.make_way()
            yield

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Nothing comes between a question and its answer: it might be taken for the question."""
        with self.quiet():
            held = self._held = _Held()
            try:
                yield
            finally:
                self._held = None
                held.release()


class _Held:
    """Output that waits for the end of a question."""

    def __init__(self) -> None:
        self._writes: list[Callable[[], None]] = []
        self.size = 0
        self.released = anyio.Event()

    def add(self, write: Callable[[str], None], text: str) -> None:
        self._writes.append(partial(write, text))
        self.size += len(text) + 1

    def release(self) -> None:
        self.released.set()
        for write in self._writes:
            write()
