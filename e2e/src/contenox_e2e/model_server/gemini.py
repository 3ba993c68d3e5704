"""Gemini's generateContent and streamGenerateContent.

Code Assist, which serves logins with Google, wraps each request and response in an object.
"""

import json
from collections.abc import Iterator

from .conversation import Entry, Json, ModelRequest, text_of
from .dialect import Event
from .script import INPUT_TOKENS, OUTPUT_TOKENS, Answer

USAGE = {
    "promptTokenCount": INPUT_TOKENS,
    "candidatesTokenCount": OUTPUT_TOKENS,
    "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
}


def read(path: str, body: Json) -> ModelRequest:
    body = body.get("request", body)
    entries = [Entry("system", text_of(body.get("systemInstruction", {}).get("parts")))]
    for content in body["contents"]:
        entries.extend(_entries(content))
    tools = [
        function["name"]
        for tool in body.get("tools") or []
        for function in tool.get("functionDeclarations", [])
    ]
    return ModelRequest(path, body, entries, tools, path.endswith(":streamGenerateContent"))


def _entries(content: Json) -> Iterator[Entry]:
    if any("functionCall" in part for part in content["parts"]):
        return
    for part in content["parts"]:
        if "functionResponse" in part:
            yield Entry("result", json.dumps(part["functionResponse"]["response"]))
        elif "text" in part:
            yield Entry("reply" if content.get("role") == "model" else "user", part["text"])


def whole(request: ModelRequest, answer: Answer) -> Json:
    if call := answer.call:
        return _response(request, {"functionCall": {"name": call.name, "args": call.arguments}})
    return _response(request, {"text": answer.text})


def events(request: ModelRequest, answer: Answer) -> Iterator[Event]:
    for word in answer.words:
        yield Event(_response(request, {"text": word}, last=False), has_content=True)
    yield Event(whole(request, Answer(call=answer.call)), has_content=True)


def _response(request: ModelRequest, part: Json, *, last: bool = True) -> Json:
    candidate: Json = {"index": 0, "content": {"role": "model", "parts": [part]}}
    response: Json = {"candidates": [candidate]}
    if last:
        response = {"candidates": [candidate | {"finishReason": "STOP"}], "usageMetadata": USAGE}
    return {"response": response} if "/v1internal:" in request.path else response
