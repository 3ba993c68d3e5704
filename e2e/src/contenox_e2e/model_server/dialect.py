"""What a dialect's module provides."""

import json
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from .conversation import Json, ModelRequest
from .script import Answer


class Event(NamedTuple):
    """A server-sent event. A fault strikes after the first one that carries content."""

    data: Json | str
    name: str | None = None
    has_content: bool = False

    def encode(self) -> bytes:
        data = self.data if isinstance(self.data, str) else json.dumps(self.data)
        head = f"event: {self.name}\n" if self.name else ""
        return f"{head}data: {data}\n\n".encode()


def typed_event(kind: str, **fields: object) -> Event:
    """An event that is named after its `type`, as Anthropic's and OpenAI's responses are."""
    return Event({"type": kind, **fields}, kind, has_content=kind.endswith("delta"))


class Dialect(Protocol):
    def read(self, path: str, body: Json) -> ModelRequest: ...

    def whole(self, request: ModelRequest, answer: Answer) -> Json: ...

    def events(self, request: ModelRequest, answer: Answer) -> Iterator[Event]: ...
