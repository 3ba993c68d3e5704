"""Rewrites a delegated agent's tool calls as the chain's own.

We accept invalid ACP from the agent, but must send only valid ACP to our client. So unknown fields
and values are dropped or replaced on the way.
"""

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
    """The tool calls of one step.

    Each gets a new id, because agents reuse ids, and several agents' calls appear in one session of
    the chain.
    """

    def __init__(self, session: Session, terminals: Collection[str]) -> None:
        self._session = session
        self._terminals = terminals
        self._ids: dict[ToolCall | str, str] = {}
        self._announced: set[str] = set()

    def id_of(self, their_id: str) -> str | None:
        return self._ids.get(self._call(their_id))

    def needs_announcing(self, asked_about: str) -> bool:
        """Whether to announce a tool call before forwarding a permission request about it.

        Some agents give a permission request an id of its own, rather than that of the open call
        that it is about. Announcing it as a new call would hide that connection from our client. So
        an unknown id is announced only when no other call is open.
        """
        is_open = (isinstance(call, ToolCall) and not call.ended for call in self._ids)
        return self.id_of(asked_about) is None and not any(is_open)

    def _call(self, their_id: str) -> ToolCall | str:
        """The key for an id: the session's `ToolCall`, which tells two uses of one id apart.

        The session does not track a sub-agent's calls, so for those the key is the id itself.
        """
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
