import json

import pytest

from agenthost import BadRequest
from agenthost.checks.schema import load_schema, read_reply

OBJECT = {"type": "object", "required": ["n"]}


@pytest.mark.parametrize(
    ("schema", "message", "value"),
    [
        (OBJECT, ' {"n": 1}\n', {"n": 1}),
        (OBJECT, 'Sure:\r\n```json\r\n{"n": 1}\r\n```\r\nDone [1].', {"n": 1}),
        (OBJECT, '```\n{"n": 1}\n```\nor rather\n~~~\n{"n": 2}\n~~~', {"n": 2}),
        (OBJECT, '```json\n{"n": 1}\n```\nwith\n```json\n{"setting": 2}\n```', {"n": 1}),
        (
            OBJECT,
            '```py\nx = {1: 2}\n```\nSo {it} is {"n": {"m": "}"}}, see [1].',
            {"n": {"m": "}"}},
        ),
        (OBJECT, '```json{"n": "```"}```', {"n": "```"}),
        (OBJECT, '```json\n{"n": 1}', {"n": 1}),
        ({"type": "integer"}, "42", 42),
        ({"pattern": r"^\p{L}+(?<digit>\d)$"}, '"é1"', "é1"),
        ({"multipleOf": 0.01}, "19.99", 19.99),
        ({"multipleOf": 0.1}, "9" * 400, int("9" * 400)),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "format": "email"}, '"a"', "a"),
        ({"type": "null"}, "```json\nnull\n```", None),
        ({"$defs": {"o": OBJECT}, "items": {"$ref": "#/$defs/o"}}, 'It is [{"n": 1}]', [{"n": 1}]),
    ],
)
def test_the_json_is_found(schema, message, value):
    assert read_reply(load_schema(schema), message) == (value, [])


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        ("", "no valid JSON"),
        ("There is none.", "no valid JSON"),
        ('{"n": NaN}', "no valid JSON"),
        ('{"n": 1e999}', "no valid JSON"),
        ('{"cut": {"n": 1}, "off', "no valid JSON"),
        ('Like {"n": 1}, so: {"m": "the answer"}', '"n" is a required property'),
        (json.dumps(["x" * 9999]), 'is not of type "object"'),
        ("[" * 1_000_000, "no valid JSON"),
        ('{"n":' * 500 + "1" + "}" * 500, "no valid JSON"),
        ("{ " * 1_000_000, "no valid JSON"),
    ],
    ids=lambda text: text[:30],
)
def test_what_does_not_fit_is_named(message, problem):
    value, [found] = read_reply(OBJECT, message)
    assert value is None and problem in found and len(found) < 400


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ("[]", "must be an object"),
        ('{"$schema": []}', "must be an object"),
        ('{"type": "strnig"}', r"\$\.type"),
        ('{"pattern": "("}', "regex"),
        ('{"items": {"$ref": "https://example.invalid/a.json"}}', "nothing is fetched"),
        ('{"items": {"$ref": "other.json"}}', "nothing is fetched"),
        ('{"items": {"$ref": "#/$defs/missing"}}', "not in it"),
        ('{"x": {"type": "strng"}, "items": {"$ref": "#/x"}}', r"not valid at \$\.x\.type"),
        ('{"x": {"$ref": "other.json"}, "items": {"$ref": "#/x"}}', "nothing is fetched"),
        ('{"x": {"items": {"$ref": "#/y"}}, "y": 1, "items": {"$ref": "#/x"}}', r"at \$\.y"),
        ('{"$ref": "#/required", "required": ["a"]}', r"not valid at \$\.required"),
        ('{"$ref": "#/required/a", "required": ["a"]}', "not in it"),
        ('{"$ref": "#/minimum/a", "minimum": 1}', "not in it"),
        ('{"not":' * 500 + "{}" + "}" * 500, "too deeply"),
        ('{"not":' * 5000 + "{}" + "}" * 5000, "too deeply"),
        (" " * 2_000_000, "limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_schema_is_refused(text, cause, tmp_path):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(BadRequest, match=cause):
        load_schema(tmp_path / "s.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_schema_is_read_as_windows_saves_it(encoding, tmp_path):
    (tmp_path / "s.json").write_bytes('{\r\n"const": "é"\r\n}\r\n'.encode(encoding))
    assert load_schema(tmp_path / "s.json") == {"const": "é"}


def test_a_definition_under_an_unknown_key_may_refer_to_itself():
    tree = {"type": "array", "items": {"$ref": "#/components/tree"}}
    schema = load_schema({"components": {"tree": tree}, "$ref": "#/components/tree"})
    assert read_reply(schema, "[[], [[]]]") == ([[], [[]]], [])


def test_definitions_that_double_at_each_step_load():
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    assert load_schema({"$defs": steps | {"40": {}}, "$ref": "#/$defs/0"})


@pytest.mark.parametrize(
    ("schema", "message", "problem"),
    [
        ({"multipleOf": 0.01}, "19.995", "$: 19.995 is not a multiple of 0.01"),
        ({"pattern": r"^\d$"}, '"٣"', "does not match"),
        ({"properties": {"a": {"items": OBJECT}}}, '{"a": [{"n": 1}, {}]}', "$.a[1]: "),
    ],
)
def test_a_problem_has_its_place(schema, message, problem):
    value, [found] = read_reply(schema, message)
    assert value is None and problem in found


@pytest.mark.parametrize("name", ["Page<Item>", "Page[Item]", "Page«Item»", "My page"])
def test_a_reference_need_not_be_escaped(name):
    reference = {"$ref": f"#/$defs/{name}"}
    schema = load_schema({"$id": "my schema", **reference, "$defs": {name: {"const": reference}}})
    assert read_reply(schema, json.dumps(reference)) == (reference, [])
    assert read_reply(schema, "1")[1]
