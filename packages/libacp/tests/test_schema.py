import json
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

from libacp import InvalidMessage, Notification, decode, encode
from libacp import schema as s
from libacp.schema import methods as m
from libacp.wire.declarations import created
from libacp.wire.framing import dump, parse
from libacp.wire.model import UNKNOWN_TAG, Model, wire_name

EXPORTED = [getattr(s, name) for name in s.__all__]
MODELS = [kind for kind in EXPORTED if isinstance(kind, type) and issubclass(kind, Model)]
TEXT = {"type": "text", "text": "hi"}
TOOL = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Read"}


def invent(kind, random):
    """A random JSON value that an annotation allows."""
    origin, args = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return invent(args[0], random)
    if origin is Literal:
        return random.choice(args)
    if origin in (Union, UnionType):
        is_enum = get_origin(args[0]) is Literal
        return invent(args[0] if is_enum else random.choice(list(filter(is_defined, args))), random)
    if origin is list:
        return [invent(args[0], random) for _ in range(random.randrange(3))]
    if origin is dict:
        return {key: invent(args[1], random) for key in ("snake_key", "camelKey")}
    if kind in MODELS:
        return {
            wire_name(name): invent(created(field.annotation), random)
            for name, field in kind.model_fields.items()
            if field.is_required()
            or get_origin(field.annotation) is Literal
            or random.random() < 0.6
        } | ({"sessionId": "s"} if {"request_id", "session_id"} <= kind.model_fields.keys() else {})
    samples = {str: ["a", 'é😀\n"\\'], int: [0, 65535], float: [0.5, -1e300], bool: [True, False]}
    return random.choice((samples | {NoneType: [None], Any: [None, {"a_b": [1]}]})[kind])


@cache
def is_defined(kind):
    fields = getattr(kind, "model_fields", {}).values()
    return not any(field.annotation is str and UNKNOWN_TAG in field.metadata for field in fields)


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.randoms(use_true_random=True))
def test_every_type_survives_a_round_trip(random):
    for kind in MODELS:
        value = invent(kind, random)
        model = decode(kind, value, strict=is_defined(kind))
        assert encode(model) == parse(dump(model)) == value
        assert decode(kind, value) == model
        if is_defined(kind):
            assert kind(**{name: getattr(model, name) for name in model.model_fields_set}) == model


def test_all_of_v1_is_there():
    assert len(m.BY_NAME) == 28
    assert sum(isinstance(method, Notification) for method in m.BY_NAME.values()) == 5
    variants = [kind for kind in get_args(get_args(s.SessionUpdate)[0]) if is_defined(kind)]
    assert len({kind.model_fields["session_update"].default for kind in variants}) == 19


def test_only_given_fields_and_tags_are_sent():
    update = s.ToolCall(tool_call_id="t", title="Read", meta={"a_b": 1})
    assert encode(update) == TOOL | {"_meta": {"a_b": 1}}
    assert (update.kind, update.status, update.content) == ("other", "pending", [])


def test_a_null_that_clears_a_field_is_sent():
    assert encode(s.SessionInfoUpdate(title=None))["title"] is None


@pytest.mark.parametrize(
    "build",
    [
        lambda: s.TextContent(text="a", txet="b"),
        lambda: s.TextContent(text=1),
        lambda: s.TextContent(text="a", annotations="loud"),
        lambda: s.TextContent(text="a", _meta={}),
        lambda: s.CancelNotification(sessionId="s"),
        lambda: s.PromptResponse(stop_reason="done"),
        lambda: s.ReadTextFileRequest(session_id="s", path="/a", line=-1),
        lambda: s.ReadTextFileRequest(session_id="s", path="/a", line=True),
        lambda: s.Plan(entries=[1]),
        lambda: s.AgentMessageChunk(content=s.LogoutRequest()),
        lambda: s.UrlElicitation(message="m", elicitation_id="e", url="u"),
        lambda: s.UrlElicitation(message="m", elicitation_id="e", url="u", session_id=None),
    ],
)
def test_a_mistake_in_construction_is_an_error(build):
    with pytest.raises(ValidationError):
        build()


@pytest.mark.parametrize(
    "update",
    [
        {"sessionUpdate": "telepathy", "thought": {"deep": [1]}},
        TOOL | {"kind": "teleport"},
        TOOL | {"status": "paused"},
        TOOL | {"content": [{"type": "hologram", "depth": 3}]},
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "video", "uri": "v"}},
    ],
)
def test_an_unknown_value_is_kept_unless_the_read_is_strict(update):
    assert encode(decode(s.SessionUpdate, update)) == update
    with pytest.raises(InvalidMessage):
        decode(s.SessionUpdate, update, strict=True)


@pytest.mark.parametrize(
    ("sent", "field", "read"),
    [
        ({"kind": 7}, "kind", "other"),
        ({"name": []}, "name", None),
        ({"_meta": "text"}, "meta", None),
        ({"content": None}, "content", []),
        ({"locations": "here"}, "locations", []),
        ({"locations": [1, {"path": "/a"}, {}]}, "locations", [s.ToolCallLocation(path="/a")]),
    ],
)
def test_a_wrong_optional_value_is_forgiven_unless_the_read_is_strict(sent, field, read):
    update = decode(s.SessionUpdate, TOOL | sent)
    assert (update.title, getattr(update, field)) == ("Read", read)
    decode(s.SessionUpdate, encode(update), strict=True)
    with pytest.raises(InvalidMessage, match=next(iter(sent))):
        decode(s.SessionUpdate, TOOL | sent, strict=True)


def test_a_null_list_is_empty_where_the_schema_says_so():
    assert decode(s.NewSessionRequest, {"cwd": "/", "mcpServers": None}).mcp_servers == []


@pytest.mark.parametrize(
    "extra", ["vendor", "meta", "mime_type", "model_dump", "__class__", "self"]
)
def test_an_unknown_field_is_kept_and_is_never_taken_for_a_known_one(extra):
    sent = {"type": "resource_link", "name": "n", "uri": "u", extra: {"a": 1}}
    block = decode(s.ContentBlock, sent)
    assert (block.meta, block.mime_type, block.model_extra) == (None, None, {extra: {"a": 1}})
    assert {key: value for key, value in encode(block).items() if value is not None} == sent


@pytest.mark.parametrize(
    "update", [{"sessionUpdate": "tool_call"}, {"sessionUpdate": 1}, {}, [], 1]
)
def test_a_broken_update_does_not_pass_for_an_unknown_one(update):
    with pytest.raises(InvalidMessage):
        decode(s.SessionUpdate, update)


def test_an_error_names_the_place_but_not_the_value():
    with pytest.raises(InvalidMessage) as caught:
        decode(s.PromptRequest, {"sessionId": "s", "prompt": [TEXT, TEXT | {"text": ["hunter2"]}]})
    assert str(caught.value) == "prompt.1.text: Input should be a valid string"


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (
            lambda: s.SessionNotification(
                session_id="s", update=s.ToolCallUpdate(tool_call_id="t")
            ),
            "expected ToolCallProgress, not ToolCallUpdate",
        ),
        (
            lambda: s.ToolCall(tool_call_id="t", title="t", content=[s.TextContent(text="a")]),
            "expected Content or Diff or Terminal or SessionReference, not TextContent",
        ),
        (lambda: s.PromptRequest(session_id="s", prompt=["hello"]), "should be an object"),
    ],
)
def test_a_wrong_member_of_a_union_names_the_right_class(build, problem):
    with pytest.raises(ValidationError, match=problem) as caught:
        build()
    assert "Unknown" not in str(caught.value)


def test_a_nested_dict_is_built_as_strictly_as_its_owner():
    def build(**fields):
        return s.PromptRequest(session_id="s", prompt=[{"type": "image", "data": "", **fields}])

    assert build(mime_type="a").prompt == [s.ImageContent(data="", mime_type="a")]
    with pytest.raises(ValidationError, match=r"colour\s+Extra inputs"):
        build(mime_type="a", colour="red")


def test_the_types_work_inside_a_programs_own_models():
    class Saved(BaseModel):
        block: s.ContentBlock
        prompt: s.PromptRequest

    sent = {"block": TEXT, "prompt": {"sessionId": "s", "prompt": [TEXT]}}
    saved = Saved.model_validate_json(json.dumps(sent))
    assert saved.block == saved.prompt.prompt[0] == s.TextContent(text="hi")
    assert json.loads(saved.model_dump_json(exclude_unset=True)) == sent
    described = json.dumps(Saved.model_json_schema())
    assert '"mimeType"' in described and '"lastModified"' in described


def test_a_number_that_json_lacks_is_sent_as_null():
    update = s.ToolCallProgress(tool_call_id="t", raw_output=[float("nan")], meta={"n": 1e999})
    sent = json.loads(dump(s.SessionNotification(session_id="s", update=update)))["update"]
    assert (sent["rawOutput"], sent["_meta"]) == ([None], {"n": None})


def test_the_deepest_message_that_is_read_can_be_sent_on():
    nested = parse(b"[" * 195 + b"]" * 195)
    update = decode(s.SessionUpdate, TOOL | {"rawInput": nested})
    assert parse(dump(update))["rawInput"] == nested
