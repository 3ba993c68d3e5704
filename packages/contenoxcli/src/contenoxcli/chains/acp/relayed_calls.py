"""A delegated agent's tool calls, restated as ours: read leniently, they must be sent strictly."""

from collections.abc import Collection, Iterator
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from agenthost import Session, ToolCall
from libacp import InvalidMessage, decode
from libacp import schema as s

AnyCall = s.ToolCall | s.ToolCallUpdate | s.ToolCallProgress


def strictly(kind: Any, value: BaseModel, **changes: Any) -> Any:
    """A copy without the fields that ACP does not define, or None if it is invalid even so."""
    try:
        return decode(kind, _defined(value.model_copy(update=changes)), strict=True)
    except InvalidMessage:
        return None


def _defined(value: Any) -> Any:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields.items()
        return {
            field.alias or name: _defined(getattr(value, name))
            for name, field in fields
            if name in value.model_fields_set
        }
    if isinstance(value, list):
        return [_defined(item) for item in value]
    if isinstance(value, dict):
        return {key: _defined(item) for key, item in value.items()}
    return value


def _is_defined(**field: str | None) -> bool:
    try:
        decode(s.ToolCallUpdate, {"toolCallId": "any", **field}, strict=True)
    except InvalidMessage:
        return False
    return True


class RelayedCalls:
    """The calls of one step. They get new ids, since agents reuse theirs and share our session."""

    def __init__(self, session: Session, terminals: Collection[str]) -> None:
        self._session = session
        self._terminals = terminals
        self._ids: dict[ToolCall | str, str] = {}
        self._announced: set[str] = set()

    def id_of(self, their_id: str) -> str | None:
        return self._ids.get(self._call(their_id))

    def needs_announcing(self, asked_about: str) -> bool:
        """Whether the id in a permission request is a new call's.

        While other calls are open it may be only the request's own. Announcing that would hide
        from our client that the request is about those calls.
        """
        is_open = (isinstance(call, ToolCall) and not call.ended for call in self._ids)
        return self.id_of(asked_about) is None and not any(is_open)

    def _call(self, their_id: str) -> ToolCall | str:
        """The session knows when a reused id means another call. It has none of a sub-agent's."""
        try:
            return self._session.tool_call(their_id)
        except KeyError:
            return their_id

    def restate(self, call: AnyCall) -> s.ToolCall | s.ToolCallProgress:
        """The first mention of a call announces it, and each later one updates it."""
        fields = self.fields(call)
        if fields["tool_call_id"] not in self._announced:
            self._announced.add(fields["tool_call_id"])
            return s.ToolCall(**{"title": "Tool call", **fields})
        return s.ToolCallProgress(**fields)

    def fields(self, call: AnyCall) -> dict[str, Any]:
        names = call.model_fields_set & s.ToolCallUpdate.model_fields.keys()
        fields = {name: value for name in names if (value := getattr(call, name)) is not None}
        fields["tool_call_id"] = self._ids.setdefault(self._call(call.tool_call_id), uuid4().hex)
        if "kind" in fields and not _is_defined(kind=call.kind):
            fields["kind"] = "other"
        if "status" in fields and not _is_defined(status=call.status):
            del fields["status"]
        if call.content:
            fields["content"] = list(self._content(call.content))
        if call.locations:
            places = (self._absolute(s.ToolCallLocation, place) for place in call.locations)
            fields["locations"] = list(filter(None, places))
        return fields

    def _content(self, parts: list[s.ToolCallContent]) -> Iterator[s.ToolCallContent]:
        for part in parts:
            if isinstance(part, s.Diff):
                yield self._absolute(s.Diff, part)
            elif isinstance(part, s.Terminal) and part.terminal_id in self._terminals:
                yield s.Terminal(terminal_id=part.terminal_id)
            elif isinstance(part, s.Content) and (valid := strictly(s.Content, part)):
                yield valid

    def _absolute(self, kind: Any, value: s.Diff | s.ToolCallLocation) -> Any:
        return strictly(kind, value, path=str(self._session.cwd / value.path))
