"""A message from the client, and the answer that it is owed."""

from dataclasses import dataclass, field
from typing import Any

import anyio

from libacp import encode
from libacp.schema import methods as m
from mockpeer.answers import OwedAnswer
from mockpeer.default_agent import handshake


@dataclass
class Incoming:
    """With no method, it stands for the start or the end of the input."""

    session: str
    method: str = ""
    params: Any = None
    id: Any = None
    answer: OwedAnswer | None = None
    cancelled: anyio.Event = field(default_factory=anyio.Event)

    def param(self, key: str) -> Any:
        return self.params.get(key) if isinstance(self.params, dict) else None

    def prompt_text(self) -> str:
        blocks = self.param("prompt")
        blocks = [b for b in blocks if isinstance(b, dict)] if isinstance(blocks, list) else []
        return "".join(str(block.get("text", "")) for block in blocks)

    def usual_result(self) -> dict[str, Any]:
        if self.method == m.INITIALIZE.name:
            return encode(handshake())
        results: dict[str, dict[str, Any]] = {
            m.AUTH_STATUS.name: {"state": "not_required"},
            m.SESSION_SET_TITLE.name: {"title": self.param("title")},
            m.SESSION_NEW.name: {"sessionId": self.session},
            m.SESSION_LIST.name: {"sessions": []},
            m.SESSION_SET_CONFIG_OPTION.name: {"configOptions": []},
            m.SESSION_PROMPT.name: {
                "stopReason": "cancelled" if self.cancelled.is_set() else "end_turn"
            },
        }
        return results.get(self.method, {})
