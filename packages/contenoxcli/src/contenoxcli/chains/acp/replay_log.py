"""A turn's updates, condensed for a replay: chunks joined, each tool call in its last state."""

from typing import Any

from libacp import encode
from libacp import schema as s

Json = dict[str, Any]

_ONLY_THE_LAST = (s.Plan, s.UsageUpdate, s.SessionInfoUpdate)


class ReplayLog:
    def __init__(self) -> None:
        self._entries: list[tuple[Json, list[str]]] = []
        self._by_key: dict[object, Json] = {}

    def add(self, update: s.SessionUpdate) -> None:
        entry = encode(update)
        if isinstance(update, s.AgentMessageChunk | s.AgentThoughtChunk) and isinstance(
            update.content, s.TextContent
        ):
            entry["content"] = {"type": "text"}
            if not self._entries or self._entries[-1][0] != entry:
                self._entries.append((entry, []))
            self._entries[-1][1].append(update.content.text)
        elif isinstance(update, s.ToolCall | s.ToolCallProgress):
            # A terminal ends with its connection, so a later client could not show it.
            if entry.get("content"):
                entry["content"] = [part for part in entry["content"] if part["type"] != "terminal"]
            self._merge(update.tool_call_id, entry)
        elif isinstance(update, _ONLY_THE_LAST):
            self._merge(type(update), entry)
        else:
            self._entries.append((entry, []))

    def _merge(self, key: object, entry: Json) -> None:
        if key in self._by_key:
            del entry["sessionUpdate"]
            self._by_key[key].update((k, value) for k, value in entry.items() if value is not None)
        else:
            self._by_key[key] = entry
            self._entries.append((entry, []))

    def updates(self) -> list[Json]:
        return [
            {**entry, "content": {"type": "text", "text": "".join(pieces)}} if pieces else entry
            for entry, pieces in self._entries
        ]
