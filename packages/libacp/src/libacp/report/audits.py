"""The rules that every frame must keep, whichever role sent it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

from libacp import schema as s
from libacp.errors import InvalidMessage
from libacp.report.checks import Broken, Checks, require, some
from libacp.report.traffic import Frame, Json, Traffic, is_answer
from libacp.schema.methods import BY_NAME
from libacp.wire.codec import decode
from libacp.wire.method import Request
from libacp.wire.model import Model, wire_name

FRAME_AUDITS = audit = Checks[Traffic]()

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")
_FIELDS_SHOWN = 8
# What the protocol's own unstable schema adds to stable types, or once added. It is not custom.
_DRAFT_FIELDS = {
    f"{owner}.{field}"
    for owner, fields in {
        "AgentCapabilities": "nes positionEncoding providers",
        "ClientCapabilities": "nes positionEncodings",
        "ClientSessionCapabilities": "cursors promptSuggestions",
        "IdleStateUpdate": "usage",
        "ListSessionsRequest": "archived",
        "LoadSessionRequest": "configOptions",
        "LoadSessionResponse": "models",
        "McpCapabilities": "acp",
        "NewSessionRequest": "configOptions",
        "NewSessionResponse": "models",
        "PromptRequest": "messageId",
        "PromptResponse": "usage userMessageId",
        "ResumeSessionRequest": "configOptions",
        "ResumeSessionResponse": "models",
        "SessionCapabilities": "archive fork options status",
        "SessionInfo": "archived",
    }.items()
    for field in fields.split()
}

# A frame, the method that it belongs to, and its params or result with the schema's type for them.
Payload = tuple[Frame, str, Any, Any]


@audit("frames.utf8", "must", "transports", "Messages are UTF-8.")
def utf8(wire: Traffic) -> None:
    for frame in some(wire.received, "nothing arrived"):
        try:
            frame.line.decode()
        except UnicodeDecodeError as error:
            raise Broken(f"byte {error.start} of a line is not UTF-8", frame) from error


@audit("frames.json", "must", "transports", "Each line is one whole JSON message, and no more.")
def one_message_a_line(wire: Traffic) -> None:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is no JSON value")

    decoder = json.JSONDecoder(parse_constant=refuse, parse_int=str)
    for frame in some(wire.received, "nothing arrived"):
        require(frame.line.strip(), "a line is empty", frame)
        try:
            decoder.decode(frame.line.decode(errors="replace"))
        except ValueError as error:
            raise Broken(f"a line is not JSON ({error})", frame) from error
        except RecursionError as error:
            raise Broken("a line nests too deeply to be read", frame, doubtful=True) from error


@audit("frames.jsonrpc", "must", "transports", "A message is a JSON-RPC 2.0 call or response.")
def envelope(wire: Traffic) -> None:
    readable = (f for f in wire.received if f.value is not None or f.line.strip() == b"null")
    for frame in some(readable, "no JSON arrived"):
        require(frame["jsonrpc"].value == "2.0", 'a message lacks "jsonrpc": "2.0"', frame)
        if "method" in frame:
            require(frame.method, "a method is not a name", frame)
            continue
        require("id" in frame, "a message has neither a method nor an id", frame)
        outcomes = ("result" in frame) + ("error" in frame)
        require(outcomes == 1, "a response needs exactly one of result and error", frame)


@audit("ids.type", "must", "schema", "A request id is a string, a number or null.")
def id_type(wire: Traffic) -> None:
    for frame in _requests(wire):
        kind = type(frame["id"].value)
        require(kind not in (bool, list, dict), f"a request has the id {frame['id']}", frame)


@audit("ids.plain", "should", "schema", "A request id is not null, and has no fraction.")
def id_plain(wire: Traffic) -> None:
    for frame in _requests(wire):
        value = frame["id"].value
        odd = value is None or (isinstance(value, float) and not value.is_integer())
        require(not odd, f"a request has the id {frame['id']}", frame)


@audit("ids.distinct", "unsettled", "schema", "Requests that are open at once differ in id.")
def id_distinct(wire: Traffic) -> None:
    _requests(wire)
    for frame in wire.reused:
        raise Broken(f"the id {frame['id']} was still awaiting its answer", frame)


@audit("ids.answers", "must", "schema", "A response answers a request: once, and by its id.")
def answers_match(wire: Traffic) -> None:
    some(filter(is_answer, wire.received), "no response arrived")
    # JSON-RPC answers a line that it cannot read with an error whose id is null.
    bad_lines = [frame.index for frame in wire.sent if frame.value is None]
    for frame in wire.strays:
        excused = bad_lines and bad_lines[0] < frame.index and frame["id"].value is None
        require(excused, f"no open request has the id {frame['id']}", frame)


@audit("errors.shape", "must", "schema", "An error has an integer code and a message.")
def error_shape(wire: Traffic) -> None:
    errors = (frame for frame in wire.received if is_answer(frame) and frame["error"])
    for frame in some(errors, "no error arrived"):
        _hold((frame, "an error", s.Error, frame["error"].value))


@audit("schema.methods", "must", "schema", "A method is sent by its side, and with an id if due.")
def method_use(wire: Traffic) -> None:
    for frame, name, *_ in some(_params(wire), "no method of the protocol was called"):
        method = BY_NAME[name]
        require(method.side != wire.peer, f"{name} is not for the {wire.peer} to send", frame)
        if isinstance(method, Request):
            require("id" in frame, f"{name} is a request, but has no id", frame)
        else:
            require("id" not in frame, f"{name} is a notification, but has an id", frame)


@audit("schema.params", "must", "schema", "The params of each call fit the schema.")
def params_valid(wire: Traffic) -> None:
    for payload in some(_params(wire), "no method of the protocol was called"):
        _hold(payload)


@audit("schema.results", "must", "schema", "Each result fits the schema.")
def results_valid(wire: Traffic) -> None:
    for payload in some(_results(wire), "no result arrived"):
        _hold(payload)


@audit("schema.null-result", "unsettled", "schema", "An empty result is {}, not null.")
def null_result(wire: Traffic) -> None:
    # The schema wants an object, but examples in the spec have shown null.
    empty = (payload for payload in _results(wire) if payload[3] == {})
    for frame, name, *_ in some(empty, "no empty result arrived"):
        require(frame["result"], f"{name} is null", frame)


@audit("extensions.fields", "must", "extensibility", "Custom fields go in _meta, not beside it.")
def custom_fields(wire: Traffic) -> None:
    found: dict[str, Frame] = {}
    for frame, _, kind, value in some([*_params(wire), *_results(wire)], "no message arrived"):
        with suppress(InvalidMessage):
            for field in _unknown_fields(decode(kind, value)):
                found.setdefault(field[:80], frame)
    if custom := [field for field in found if field not in _DRAFT_FIELDS]:
        raise Broken(f"custom fields: {', '.join(custom[:_FIELDS_SHOWN])}", found[custom[0]])
    if drafts := list(found):
        problem = f"fields of a draft, not of the stable schema: {', '.join(drafts)}"
        raise Broken(problem, found[drafts[0]], doubtful=True)


@audit("extensions.prefix", "stated", "extensibility", "A custom method starts with _.")
def custom_methods(wire: Traffic) -> None:
    for frame in some(wire.calls(), "no method was called"):
        known = frame.method in BY_NAME or frame.method.startswith("_")
        require(known, f"{frame['method']} is not in the stable schema", frame)


@audit("extensions.trace", "should", "extensibility", "_meta.traceparent is W3C trace context.")
def trace_context(wire: Traffic) -> None:
    parents = (
        (f, f[f"{at}._meta.traceparent"]) for f in wire.received for at in ("params", "result")
    )
    for frame, parent in some((pair for pair in parents if pair[1]), "no traceparent arrived"):
        require(_TRACEPARENT.fullmatch(parent.text), f"traceparent is {parent}", frame)


def _requests(wire: Traffic) -> list[Frame]:
    return some((exchange.request for exchange in wire.theirs), "no request arrived")


def _params(wire: Traffic) -> Iterator[Payload]:
    for frame in wire.calls():
        if method := BY_NAME.get(frame.method):
            yield frame, method.name, method.params, _or_empty(frame["params"])


def _results(wire: Traffic) -> Iterator[Payload]:
    for exchange in wire.ours:
        method, frame = BY_NAME.get(exchange.request.method), exchange.answer
        if isinstance(method, Request) and frame and "result" in frame and not exchange.error:
            yield frame, f"the result of {method.name}", method.result, _or_empty(frame["result"])


def _or_empty(payload: Json) -> Any:
    return {} if payload.value is None else payload.value


def _hold(payload: Payload) -> None:
    frame, name, kind, value = payload
    try:
        decode(kind, value, strict=True)
    except InvalidMessage as error:
        raise Broken(f"{name}: {error!s:.400}", frame) from error


def _unknown_fields(value: Any) -> Iterator[str]:
    if isinstance(value, Model):
        name = type(value).__name__
        # An open variant may hold anything, and the default variant of a union may name its type.
        if not name.startswith(("Unknown", "Other")):
            yield from (f"{name}.{key}" for key in value.model_extra or () if key != "type")
        for field in type(value).model_fields:
            if wire_name(field) not in ("_meta", "rawInput", "rawOutput"):
                yield from _unknown_fields(getattr(value, field))
    elif isinstance(value, list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _unknown_fields(member)
