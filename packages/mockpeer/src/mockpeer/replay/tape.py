"""A recording as events, with each answer tied to its request."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from libacp.recording import Frame, RecordingError, read_recording
from mockpeer.errors import BadSetting
from mockpeer.frames import depth

_LONGEST_PAUSE_SECONDS = 3600
# A recorder keeps a message that nests deeper as text.
_MAX_DEPTH = 256


class Kind(Enum):
    REQUEST = auto()
    NOTIFICATION = auto()
    ANSWER = auto()
    NOISE = auto()


@dataclass(eq=False)
class Event:
    """`partner` is a request's answer or an answer's request. `pause` came before the event."""

    number: int
    kind: Kind
    from_client: bool
    pause: float
    content: Any
    partner: "Event | None" = None

    @property
    def method(self) -> str:
        request = self.partner if self.kind is Kind.ANSWER else self
        return str(request.content["method"]) if request and self.kind is not Kind.NOISE else ""

    @property
    def params(self) -> Any:
        return self.content.get("params")


def load_tape(path: str) -> list[Event]:
    try:
        frames = read_recording(path)
    except RecordingError as error:
        raise BadSetting(error) from error
    events = []
    unanswered: dict[tuple[bool, str], list[Event]] = {}
    for number, frame in enumerate(frames):
        if depth(frame.content) > _MAX_DEPTH:
            raise BadSetting(f"{path}: frame {number + 1} nests past the limit of {_MAX_DEPTH}")
        pause = min(_LONGEST_PAUSE_SECONDS, max(0, frame.at - frames[max(0, number - 1)].at))
        event = Event(number, _kind(frame), frame.sender == "client", pause, frame.content)
        if event.kind is Kind.REQUEST:
            unanswered.setdefault((event.from_client, repr(event.content["id"])), []).append(event)
        elif event.kind is Kind.ANSWER:
            if requests := unanswered.get((not event.from_client, repr(event.content["id"]))):
                event.partner = requests.pop(0)
                event.partner.partner = event
            else:
                event.kind = Kind.NOISE
        events.append(event)
    return events


def _kind(frame: Frame) -> Kind:
    match frame.content:
        case {"method": str(), "id": _}:
            return Kind.REQUEST
        case {"method": str()}:
            return Kind.NOTIFICATION
        case {"id": _}:
            return Kind.ANSWER
    return Kind.NOISE
