"""What happens during a job. Each output form, and the audit file, is made from these."""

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
class SessionOpened(Event):
    type = "session"
    session_id: str

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, "session_id": self.session_id}


@dataclass(slots=True)
class Updated(Event):
    """An update, read and as it was sent. `tool_call` is the merged call that it is about.

    `reply` is what it adds to the text of the reply, or None if it is no part of that.
    """

    type = "update"
    session_id: str
    update: s.SessionUpdate
    as_sent: dict[str, Any]
    tool_call: ToolCall | None
    reply: str | None

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, "session_id": self.session_id, "update": self.as_sent}


@dataclass
class Decided(Event):
    type = "permission"
    permission: Permission
    by_person: bool = False

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, **self.permission.as_json()}


@dataclass
class WentUnasked(Event):
    """A tool call completed that nobody allowed. If it `stops_turn`, the turn is cancelled."""

    type = "unasked"
    call: ToolCall
    stops_turn: bool

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, **self.call.as_json()}


@dataclass
class Verified(Event):
    type = "verify"
    verification: Verification

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, **asdict(self.verification)}


@dataclass
class Blocked(Event):
    """The closed network refused `HOST:PORT`, for the first time."""

    type = "blocked"
    host: str

    def as_json(self) -> dict[str, Any]:
        return {"type": self.type, "host": self.host}


# The rest have no `type`: they are for whoever shows the job to a person.


@dataclass
class Starting(Event):
    """The agent is about to start. What is shown of its work must be masked with `secrets`."""

    secrets: Secrets


@dataclass
class Prompted(Event):
    """A turn begins."""

    text: str


@dataclass
class Waiting(Event):
    """`awaited` completes "Waiting for …"."""

    awaited: str


@dataclass
class Notice(Event):
    message: str
    hint: Hint = ()


@dataclass
class Declined(Event):
    """The agent had a question for a person, and there was none."""

    question: str
