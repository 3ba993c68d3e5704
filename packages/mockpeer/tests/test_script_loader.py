import json
import re
from pathlib import Path

import pytest

from mockpeer.errors import BadSetting
from mockpeer.script.loader import load_script

PACKAGE = Path(__file__).parents[1]
SHIPPED = PACKAGE / "src" / "mockpeer" / "script" / "shipped"
DOCS = (PACKAGE.parents[1] / "docs/reference/mockpeer.md").read_text()


def turn(*steps):
    return json.dumps({"version": 1, "turn": steps})


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.json")))
def test_each_shipped_script_loads_and_is_documented(name):
    script = load_script(name)
    assert script.start or script.on or script.end
    assert re.search(rf"(?m)^\| [^|\n]*`{name}`[^|\n]* \|", DOCS)


def test_each_verb_is_documented(scripted):
    client = scripted(turn=[{"?": 1}])
    client.process.wait()
    verbs = client.stderr.strip().split("use one of ")[1].split(", ")
    assert [verb for verb in verbs if f'`"{verb}": ' not in DOCS] == []


def test_a_bom_and_crlf_change_nothing(mockpeer, tmp_path):
    path = tmp_path / "s.json"
    path.write_bytes('\ufeff{"version": 1,\r\n"start": [{"raw": "é"}, {"exit": 0}]}\r\n'.encode())
    assert mockpeer(script=path).line() == "é".encode()


BAD = [
    ("", "line 1, column 1: not JSON"),
    ('{"version": 1,\n "turn": [,]}', "line 2, column 11: not JSON"),
    ("[]", "top level: must be an object"),
    ("{}", 'version: this mockpeer reads scripts with "version": 1'),
    ('{"version": true}', "version:"),
    ('{"version": 1, "turns": []}', 'turns: unknown section; did you mean "turn"?'),
    ('{"version": 1, "turn": [{"say": "a", "say": "b"}]}', 'an object has "say" twice'),
    ('{"version": 1, "on": {"session/lod": []}}', 'did you mean "session/load"?'),
    ('{"version": 1, "on": {"session/prompt": []}}', 'put these steps in "turn"'),
    ('{"version": 1, "start": [{"stop": "x"}]}', "start[0]: there is no request to answer"),
    ("[" * 100_000, "nests deeper than the limit"),
    ('{"a":' * 65 + "1" + "}" * 65, "nests deeper than the limit"),
    (" " * 5_000_000, "past the limit of 4 MiB"),
    (turn([], [{"sai": "a"}]), 'turn[1][0]: "sai" is not a verb; did you mean "say"?'),
    (turn({"say": "a", "exit": 1}), "has the verbs say and exit"),
    (turn({"say": "a", "repaet": 1}), 'is no option of say; did you mean "repeat"?'),
    (turn({"say": "a", "place": "x"}), '"place" is no option of say'),
    (turn({"say": "a", "repeat": True}), "turn[0].repeat: must be a count"),
    (turn({"steps": [{"sleep": "1"}]}), "turn[0].steps[0].sleep: Input should be a valid number"),
    (turn({"sleep": float("nan")}), "turn[0].sleep: Input should be a finite number"),
    (turn({"error": "no"}), "turn[0].error: must be an object"),
    (turn({"stop": "\ud83d"}), "turn[0]: an answer cannot hold half a surrogate pair"),
    (turn({"hex": "f"}), "pairs of hex digits"),
    (turn({"ignore": "SIGKILL"}), "no process can ignore SIGKILL"),
    (turn({"say": "${sesion}"}), 'turn[0].say: unknown variable sesion; did you mean "session"?'),
    (turn({"say": "${cwd"}), "write $${ for a plain ${"),
    (turn({"say": "${999999999999*x}"}), "past the limit of 268,435,456 characters"),
    (turn({"await": "x"}), 'no request has "save": "x"'),
    (turn({"request": "_x", "save": "cwd"}), "cwd is built in"),
    (turn({"together": [{"steps": [{"request": "_x"}]}]}), "together[0].steps[0]: "),
]


@pytest.mark.parametrize(("text", "problem"), BAD, ids=[problem for _, problem in BAD])
def test_an_error_names_file_place_and_cause(tmp_path, text, problem):
    path = tmp_path / "s.json"
    path.write_text(text)
    with pytest.raises(BadSetting) as refused:
        load_script(str(path))
    assert str(refused.value).startswith(f"{path}: ")
    assert problem in str(refused.value)


def test_a_script_with_an_error_ends_mockpeer_before_it_writes(mockpeer, tmp_path):
    path = tmp_path / "s.json"
    path.write_text("[]")
    client = mockpeer(script=path, malformed_output=1)
    assert (client.process.wait(), client.line()) == (78, b"")
    assert client.stderr.startswith(f"mockpeer: {path}: top level")
