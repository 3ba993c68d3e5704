"""Anthropic's messages."""

import json
from collections.abc import Iterator

from .conversation import Entry, Json, ModelRequest, Role, text_of
from .dialect import Event, typed_event
from .script import INPUT_TOKENS, OUTPUT_TOKENS, Answer

ROLES: dict[str, Role] = {"user": "user", "assistant": "reply"}


def read(path: str, body: Json) -> ModelRequest:
    entries = [Entry("system", text_of(body.get("system")))]
    for message in body["messages"]:
        entries.extend(_entries(message))
    tools = [tool["name"] for tool in body.get("tools") or []]
    return ModelRequest(path, body, entries, tools, bool(body.get("stream")))


def _entries(message: Json) -> Iterator[Entry]:
    blocks = message["content"]
    if isinstance(blocks, str):
        blocks = [{"type": "text", "text": blocks}]
    if any(block["type"] == "tool_use" for block in blocks):
        return
    for block in blocks:
        if block["type"] == "tool_result":
            yield Entry("result", text_of(block.get("content")))
        elif block["type"] == "text":
            yield Entry(ROLES.get(message["role"], "system"), block["text"])


def whole(request: ModelRequest, answer: Answer) -> Json:
    block: Json = {"type": "text", "text": answer.text}
    if call := answer.call:
        block = {
            "type": "tool_use",
            "id": f"toolu_{answer.id}",
            "name": call.name,
            "input": call.arguments,
        }
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model", "fake"),
        "content": [block],
        "stop_reason": "tool_use" if call else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def events(request: ModelRequest, answer: Answer) -> Iterator[Event]:
    message = whole(request, answer)
    yield typed_event("message_start", message=message | {"content": [], "stop_reason": None})
    empty: Json = {"input": {}} if answer.call else {"text": ""}
    yield typed_event("content_block_start", index=0, content_block=message["content"][0] | empty)
    deltas = [{"type": "text_delta", "text": word} for word in answer.words]
    if answer.call:
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(answer.call.arguments)}]
    for delta in deltas:
        yield typed_event("content_block_delta", index=0, delta=delta)
    yield typed_event("content_block_stop", index=0)
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield typed_event("message_delta", delta=stop, usage=message["usage"])
    yield typed_event("message_stop")
