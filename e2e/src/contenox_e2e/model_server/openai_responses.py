"""OpenAI's responses."""

import json
from collections.abc import Iterator

from .conversation import Entry, Json, ModelRequest, Role, text_of
from .dialect import Event, typed_event
from .script import INPUT_TOKENS, OUTPUT_TOKENS, Answer

ROLES: dict[str, Role] = {"user": "user", "assistant": "reply"}
USAGE = {
    "input_tokens": INPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": OUTPUT_TOKENS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


def read(path: str, body: Json) -> ModelRequest:
    items = body["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    entries = [Entry("system", body.get("instructions") or "")]
    for item in items:
        if item.get("type") == "function_call_output":
            entries.append(Entry("result", text_of(item["output"])))
        elif "role" in item:
            entries.append(Entry(ROLES.get(item["role"], "system"), text_of(item.get("content"))))
    tools = [tool.get("name", tool["type"]) for tool in body.get("tools") or []]
    return ModelRequest(path, body, entries, tools, bool(body.get("stream")))


def whole(request: ModelRequest, answer: Answer) -> Json:
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": 1,
        "model": request.body["model"],
        "status": "completed",
        "output": [_item(answer)],
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": [],
        "usage": USAGE,
    }


def events(request: ModelRequest, answer: Answer) -> Iterator[Event]:
    response = whole(request, answer)
    item = _item(answer)
    place: Json = {"item_id": item["id"], "output_index": 0}
    unfinished = {"status": "in_progress"}
    yield typed_event(
        "response.created", response=response | unfinished | {"output": [], "usage": None}
    )
    empty: Json = {"arguments": ""} if answer.call else {"content": []}
    yield typed_event("response.output_item.added", output_index=0, item=item | unfinished | empty)
    if answer.call:
        arguments = item["arguments"]
        yield typed_event("response.function_call_arguments.delta", **place, delta=arguments)
        yield typed_event("response.function_call_arguments.done", **place, arguments=arguments)
    else:
        place["content_index"] = 0
        yield typed_event("response.content_part.added", **place, part=_text_part(""))
        for word in answer.words:
            yield typed_event("response.output_text.delta", **place, delta=word, logprobs=[])
        yield typed_event("response.output_text.done", **place, text=answer.text, logprobs=[])
        yield typed_event("response.content_part.done", **place, part=_text_part(answer.text))
    yield typed_event("response.output_item.done", output_index=0, item=item)
    yield typed_event("response.completed", response=response)


def _item(answer: Answer) -> Json:
    if answer.call is None:
        return {
            "type": "message",
            "id": f"msg_{answer.id}",
            "status": "completed",
            "role": "assistant",
            "content": [_text_part(answer.text)],
        }
    return {
        "type": "function_call",
        "id": f"fc_{answer.id}",
        "status": "completed",
        "call_id": f"call_{answer.id}",
        "name": answer.call.name,
        "namespace": answer.call.namespace,
        "arguments": json.dumps(answer.call.arguments),
    }


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
