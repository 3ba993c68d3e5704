"""Forms and links: at a terminal, and field by field."""

import json
import select
import socket

import pytest

from contenox_e2e.terminal import CTRL_C, CTRL_D
from contenoxcli.terminal import forms
from libacp import decode
from libacp import schema as s

pytestmark = pytest.mark.slow

SEND = "Send? [y/n/edit]"
OPEN = "Will you open it in your browser? [y/N]"
TITLED = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]
NAME = {"properties": {"name": {"type": "string"}}}
both = pytest.mark.parametrize("command", ["run", "chat"])


def elicit(**params):
    return {
        "request": "elicitation/create",
        "params": {"message": "Tell me", **params},
        "save": "a",
    }


def form(schema):
    return elicit(mode="form", requestedSchema=schema)


def response(screen):
    screen.see(" in all")
    return json.loads(screen.text.partition("got ")[2].partition(" in all")[0])


def field(schema):
    (only,) = forms.fields_of(decode(s.ElicitationSchema, {"properties": {"f": schema}}))
    return only


@pytest.fixture
def asked(declare_mock, terminal):
    def start(command, request):
        declare_mock({"turn": [request, {"say": "got ${a|json} in all\n"}]})
        return terminal(f"exec contenox {command} mock go")

    return start


@both
def test_a_form_is_checked_reviewed_and_edited(asked, command):
    properties = {
        "name": {"type": "string", "title": "Name\x1b[5m"},
        "age": {"type": "integer", "minimum": 1, "default": 30},
        "ratio": {"type": "number", "default": 0.5},
        "sure": {"type": "boolean"},
        "colour": {"type": "string", "oneOf": TITLED},
        "tags": {"type": "array", "items": {"type": "string", "enum": ["a", "b", "c"]}},
    }
    screen = asked(command, form({"properties": properties, "required": ["name"]}))
    screen.answer("[5m:", "")
    screen.see("This field is required")
    screen.answer("[5m:", "Zoë")
    screen.answer("age [30]:", "0")
    screen.see("greater than or equal to 1")
    typed = {"age [30]:": "", "ratio [0.5]:": "", "sure:": "n", "colour:": "2", "tags:": "3, a"}
    typed |= {SEND: "e", "[Zoë]:": "", "[30]:": "31", "[0.5]:": "/skip", "sure [no]:": ""}
    for prompt, line in (typed | {"colour [g]:": "", "tags [c, a]:": ""}).items():
        screen.answer(prompt, line)
    screen.answer(SEND, "y")
    content = {"name": "Zoë", "age": 31, "sure": False, "colour": "g", "tags": ["c", "a"]}
    assert response(screen) == {"action": "accept", "content": content}
    assert "\x1b[5m" not in screen.raw


@both
@pytest.mark.parametrize(
    ("keys", "action"),
    [
        ("/decline\r", "decline"),
        ("Ada\rn\r", "decline"),
        ("/cancel\r", "cancel"),
        (CTRL_D, "cancel"),
        (CTRL_C, "cancel"),
    ],
)
def test_a_form_can_be_left(asked, command, keys, action):
    screen = asked(command, form(NAME))
    screen.see("name:")
    screen.press(keys)
    assert response(screen) == {"action": action}


def test_a_form_that_needs_an_unknown_type_is_declined(asked):
    screen = asked("run", form({"properties": {"x": {"type": "_blob"}}, "required": ["x"]}))
    assert response(screen) == {"action": "decline"}
    assert "required field x" in screen.text


@both
@pytest.mark.parametrize(("typed", "action"), [("y", "accept"), ("", "decline")])
def test_a_link_is_shown_whole_and_never_fetched(asked, command, typed, action):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/?state={'x' * 400}z"
        screen = asked(command, elicit(mode="url", elicitationId="1", url=url))
        screen.answer(OPEN, typed)
        assert response(screen) == {"action": action}
        assert not select.select([server], [], [], 0)[0]
    assert url in screen.text.replace("\n", "")
    assert "host: 127.0.0.1" in screen.text


def test_a_login_may_ask_for_consent(declare_mock, terminal):
    link = elicit(mode="url", elicitationId="1", url="https://example.com/", requestId="${id}")
    on = {
        "initialize": [{"reply": {"authMethods": [{"id": "web", "name": "Web"}]}}],
        "authenticate": [link | {"expect": {"action": "accept"}}, {"result": {}}],
    }
    declare_mock({"on": on})
    screen = terminal("exec contenox agent login mock")
    screen.answer(OPEN, "y")
    assert screen.exit_code() == 0


@pytest.mark.parametrize(
    ("schema", "typed", "value", "wrong"),
    [
        ({"type": "integer", "maximum": 5}, "-3", -3, ["6", "1.5", "x"]),
        ({"type": "number", "minimum": 0}, "1e3", 1000.0, ["-0.1", "nan", "inf"]),
        ({"type": "boolean"}, "Yes", True, ["maybe"]),
        ({"type": "string", "minLength": 2, "maxLength": 2}, "é🙂", "é🙂", ["a", "abc"]),
        ({"type": "string", "pattern": "^(a+)+$"}, "aa", "aa", ["a" * 99 + "b"]),
        ({"type": "string", "pattern": "(?=", "maxLength": 1}, "a", "a", ["ab"]),
        ({"type": "string", "format": "email"}, "a@b.c", "a@b.c", ["a", "a b@c"]),
        ({"type": "string", "format": "uri"}, "urn:x", "urn:x", ["example.com", "http://["]),
        ({"type": "string", "format": "date"}, "2028-02-29", "2028-02-29", ["2027-02-29", "1"]),
        (
            {"type": "string", "format": "date-time"},
            "2030-01-31T09:30:00Z",
            "2030-01-31T09:30:00Z",
            ["2030-01-31T09:30:00", "2030-01-31T25:00:00Z"],
        ),
        ({"type": "string", "enum": ["2", "1"]}, "1", "1", ["3"]),
        (
            {"type": "array", "items": {"anyOf": TITLED}, "minItems": 1, "maxItems": 1},
            "2, g",
            ["g"],
            [",", "1,2", "blue"],
        ),
    ],
)
def test_a_field_takes_only_what_its_schema_allows(schema, typed, value, wrong):
    assert field(schema).parse(typed) == value
    for text in wrong:
        with pytest.raises(ValueError, match=r"\w"):
            field(schema).parse(text)


def test_a_default_that_breaks_its_own_schema_is_not_offered():
    assert field({"type": "integer", "minimum": 1, "default": 0}).default is None


@pytest.mark.parametrize(
    ("url", "warning"),
    [
        ("http://example.com", "https"),
        ("https://xn--exmple-cua.example", "imitate"),
        ("https://bank.example@other.example", "before the @"),
        ("https://other.example\\.bank.example", "backslashes"),
        ("https://[", "https"),
    ],
)
def test_a_link_that_may_mislead_has_a_warning(url, warning):
    assert warning in forms.link_lines(url)[2]
    assert len(forms.link_lines("https://example.com/a?b=c")) == 2
