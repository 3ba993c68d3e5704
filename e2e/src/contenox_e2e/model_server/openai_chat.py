"""OpenAI's chat completions."""

import json
from collections.abc import Iterator

from .conversation import Entry, Json, ModelRequest, Role, text_of
from .dialect import Event
from .script import INPUT_TOKENS, OUTPUT_TOKENS, Answer

ROLES: dict[str, Role] = {"user": "user", "assistant": "reply", "tool": "result"}
USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


def read(path: str, body: Json) -> ModelRequest:
    entries = [
        Entry(ROLES.get(message["role"], "system"), text_of(message.get("content")))
        for message in body["messages"]
        if not message.get("tool_calls")
    ]
    tools = [tool["function"]["name"] for tool in body.get("tools") or []]
    return ModelRequest(path, body, entries, tools, bool(body.get("stream")))


def whole(request: ModelRequest, answer: Answer) -> Json:
    choice = {"index": 0, "message": _message(answer), "finish_reason": _finish_reason(answer)}
    return _envelope(request, answer, "chat.completion") | {"choices": [choice], "usage": USAGE}


def events(request: ModelRequest, answer: Answer) -> Iterator[Event]:
    envelope = _envelope(request, answer, "chat.completion.chunk")

    def chunk(delta: Json, finish_reason: str | None = None) -> Event:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return Event(envelope | {"choices": [choice]}, has_content=bool(delta))

    if answer.call:
        yield chunk(_message(answer))
    for word in answer.words:
        yield chunk({"role": "assistant", "content": word})
    yield chunk({}, _finish_reason(answer))
    yield Event(envelope | {"choices": [], "usage": USAGE})
    yield Event("[DONE]")


def _envelope(request: ModelRequest, answer: Answer, kind: str) -> Json:
    model = request.body["model"]
    return {"id": f"chatcmpl-{answer.id}", "object": kind, "created": 1, "model": model}


def _message(answer: Answer) -> Json:
    if answer.call is None:
        return {"role": "assistant", "content": answer.text}
    function = {"name": answer.call.name, "arguments": json.dumps(answer.call.arguments)}
    call = {"index": 0, "id": f"call_{answer.id}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _finish_reason(answer: Answer) -> str:
    return "tool_calls" if answer.call else "stop"
