"""What happens during a job. Each output form, and the audit file, is made from these."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from agenthost.errors import Hint
from agenthost.secrets import Secrets
from agenthost.state.changes import Verification
from agenthost.state.turn import Permission, ToolCall
from libacp import schema as s


class Event:
    """Something that happened during a job. `type` and `as_json()` are as in `run --ndjson`."""

    __slots__ = ()
    type: ClassVar[str] = ""

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type}


@dataclass
class JobStarted(Event):
    """The first event of a job that has a record. `job_id` can be given to `find_job` at once."""

    type = "job"
    job_id: str

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, "job_id": self.job_id}


@dataclass
class SessionOpened(Event):
    """The agent has started or continued a session."""

    type = "session"
    session_id: str

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, "session_id": self.session_id}


@dataclass(slots=True)
class Updated(Event):
    """The agent sent a `session/update`.

    `update` is the parsed form and `as_sent` the original JSON. `tool_call` is the current state of
    the call that it is about, if any. `reply` is the text that it adds to the reply, or None if it
    is not part of the reply.

    For a sink without `needs_each_chunk`, chunks may be joined, and `as_sent` is then the first.
    """

    type = "update"
    session_id: str
    update: s.SessionUpdate
    as_sent: dict[str, Any]
    tool_call: ToolCall | None
    reply: str | None

    @property
    def is_text_chunk(self) -> bool:
        """Whether the update is a piece of the text of a message or a thought."""
        update: Any = self.update
        is_chunk = type(update) is s.AgentMessageChunk or type(update) is s.AgentThoughtChunk
        return is_chunk and type(update.content) is s.TextContent

    @property
    def message_key(self) -> tuple[str, str, str | None, bool]:
        """What the text chunks of one message share: session, kind, id, and being the reply."""
        update: Any = self.update
        return self.session_id, update.session_update, update.message_id, self.reply is not None

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, "session_id": self.session_id, "update": self.as_sent}


@dataclass
class Decided(Event):
    """A request of the agent's was allowed, denied or cancelled."""

    type = "permission"
    permission: Permission
    by_person: bool = False

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, **self.permission.as_json()}


@dataclass
class WentUnasked(Event):
    """A tool call completed without permission. With `stops_turn`, the turn is cancelled."""

    type = "unasked"
    call: ToolCall
    stops_turn: bool

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, **self.call.as_json()}


@dataclass
class Verified(Event):
    """One of the job's `verify` lines has run on the agent's work, and passed or failed."""

    type = "verify"
    verification: Verification
    hides_failure: bool = False
    """Whether it exited with 0 although its runner reported a failure."""

    def as_json(self) -> dict[str, Any]:
        hidden = {"hides_failure": True} if self.hides_failure else {}
        return {"type": self.type, **asdict(self.verification), **hidden}


@dataclass
class Blocked(Event):
    """The closed network blocked `host`, a `HOST:PORT`. Each is reported once."""

    type = "blocked"
    host: str

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, "host": self.host}


# The remaining events have no `type`, so `--ndjson` and `on_event` leave them out. They are for
# front ends that show a job to a person.


@dataclass
class Starting(Event):
    """The agent is about to start. What is shown of its work must be masked with `secrets`."""

    secrets: Secrets


@dataclass
class Prompted(Event):
    """A turn begins."""

    text: str


@dataclass
class TerminalEnded(Event):
    """The agent has read the end of a command that we ran for it. `output` is its last part."""

    terminal_id: str
    command: str
    output: str


@dataclass
class Waiting(Event):
    """The job has begun to wait for something. `awaited` completes "Waiting for …"."""

    awaited: str


@dataclass
class Notice(Event):
    """A warning or a remark for the user. `hint` is as in `HostError`."""

    message: str
    hint: Hint = ()


@dataclass
class Declined(Event):
    """The agent sent a form or a link, which was declined as there is no one to ask."""

    question: str
