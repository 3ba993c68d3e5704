"""Short cuts for chunks of text, which are nearly all of the protocol's traffic."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from libacp import schema as s
from libacp.errors import InvalidMessage
from libacp.wire.conn import Conn
from libacp.wire.framing import parse

_TEXT_FIELDS = {"type", "text"}
_CHUNK_FIELDS = {"session_update", "content"}
_CHUNK_FIELDS_WITH_ID = _CHUNK_FIELDS | {"message_id"}
_NOTIFICATION_FIELDS = {"session_id", "update"}


def as_plain_json(notification: s.SessionNotification) -> dict[str, Any] | None:
    """What `encode` gives for a chunk with nothing but text and ids. None for any other update.

    A chunk has two unions, and pydantic calls back into Python to write each of them.
    """
    if type(notification) is not s.SessionNotification:
        return None
    chunk: Any = notification.update
    if type(chunk) is not s.AgentMessageChunk and type(chunk) is not s.AgentThoughtChunk:
        return None
    if type(content := chunk.content) is not s.TextContent:
        return None
    given = chunk.__pydantic_fields_set__
    if (
        content.__pydantic_fields_set__ != _TEXT_FIELDS
        or notification.__pydantic_fields_set__ != _NOTIFICATION_FIELDS
        or given not in (_CHUNK_FIELDS, _CHUNK_FIELDS_WITH_ID)
    ):
        return None
    update: dict[str, Any] = {"content": {"type": content.type, "text": content.text}}
    if "message_id" in given:
        update["messageId"] = chunk.message_id
    update["sessionUpdate"] = chunk.session_update
    return {"sessionId": notification.session_id, "update": update}


def take_text_that_follows(conn: Conn, apart: Container[str] = ()) -> str:
    """Inside the handler of a text chunk: consume the like chunks that are waiting right behind it.

    Most of a chunk's cost is in building its models and passing it to the handlers, so when an
    agent writes faster than we read, the waiting chunks can share that cost.

    Returns their text. They must differ from this one in nothing else, and no handler sees them.
    The run ends before a chunk whose text is in `apart`.
    """
    lines, texts = conn._inbox.lines, []
    if not lines:
        return ""
    params = conn.notification_params
    content = {key: value for key, value in params["update"]["content"].items() if key != "text"}
    params = params | {"update": params["update"] | {"content": content}}
    without_text = {"jsonrpc": "2.0", "method": "session/update", "params": params}
    while lines:
        try:
            message: Any = parse(lines[0])
            text = message["params"]["update"]["content"].pop("text")
        except (InvalidMessage, LookupError, TypeError, AttributeError):
            break
        if message != without_text or type(text) is not str or text in apart:
            break
        texts.append(text)
        lines.popleft()
    return "".join(texts)
