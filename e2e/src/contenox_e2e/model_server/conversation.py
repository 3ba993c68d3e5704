"""A request to a model, reduced to what all dialects share."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
# A `reply` is what the model said with no tool call beside it, which ends a turn.
Role = Literal["system", "user", "reply", "result"]


class Entry(NamedTuple):
    role: Role
    text: str


@dataclass(frozen=True)
class ModelRequest:
    """What the model was sent. `body` is the request as it came; `tools` names those offered."""

    path: str
    body: Json
    entries: list[Entry]
    tools: list[str]
    stream: bool
    credential: str = ""

    def texts(self, role: Role) -> list[str]:
        """The texts of one role, oldest first."""
        return [entry.text for entry in self.entries if entry.role == role]


def text_of(content: str | list[Json] | None) -> str:
    """The text in a message's content, which is a string or a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or [] if "text" in part)
