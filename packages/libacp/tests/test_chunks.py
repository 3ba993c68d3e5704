"""The short cut for writing a chunk gives what the long way does."""

import pytest

from libacp import decode, encode
from libacp import schema as s
from libacp.chunks import as_plain_json
from libacp.wire.framing import dump

TEXT = {"type": "text", "text": 'é "\n'}


def notification(content=TEXT, kind="agent_message_chunk", outer=None, **fields):
    update = {"sessionUpdate": kind, "content": content, **fields}
    return decode(s.SessionNotification, {"sessionId": "s", "update": update, **(outer or {})})


@pytest.mark.parametrize(
    "plain",
    [
        notification(),
        notification(kind="agent_thought_chunk"),
        notification(messageId="1"),
        notification(messageId=None),
    ],
)
def test_a_plain_chunk_is_written_byte_for_byte_the_same(plain):
    assert dump(as_plain_json(plain)) == dump(plain)


@pytest.mark.parametrize(
    "other",
    [
        notification(_meta={}),
        notification(unknown=1),
        notification(outer={"_meta": {}}),
        notification(TEXT | {"annotations": {}}),
        notification(TEXT | {"unknown": 1}),
        notification({"type": "image", "data": "", "mimeType": "image/png"}),
        notification(kind="from_the_future"),
        {"sessionId": "s"},
    ],
)
def test_anything_more_takes_the_long_way(other):
    assert as_plain_json(other) is None


def test_inside_a_union_only_the_schemas_fields_are_written():
    class Private(s.TextContent):
        secret: str

    chunk = s.AgentMessageChunk(content=Private(text="a", secret="b"))
    sent = s.SessionNotification(session_id="s", update=chunk)
    assert as_plain_json(sent) is None
    assert encode(sent)["update"]["content"] == {"type": "text", "text": "a"}
    assert "content" not in sent.model_dump(exclude={"update": {"content"}})["update"]
