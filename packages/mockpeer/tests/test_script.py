import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

DOCS = Path(__file__).parents[3] / "docs/reference/mockpeer.md"
READ = {"request": "fs/read_text_file", "params": {"path": "${cwd}/a"}}


def test_turns_come_in_sequence_and_the_last_repeats(scripted):
    client = scripted(turn=[[{"say": "1"}, {"stop": "refusal"}], [{"say": "${prompt}"}]]).open()
    reasons = [client.prompt(text)["result"]["stopReason"] for text in "abc"]
    assert (reasons, client.text) == (["refusal", "end_turn", "end_turn"], "1bc")


def test_placeholders(scripted):
    turn = [
        {"say": "${session} ${cwd} ${params.prompt.0.text|json} ${3*ab} $${x} "},
        {"steps": [{"say": "${i}", "repeat": 2}, {"say": "<${i}>"}], "repeat": 2},
        {"say": "never", "repeat": 0},
        {"result": {"pid": "${pid}", "id": "${id}"}},
    ]
    client = scripted(on={"session/new": [{"reply": {"sessionId": "mine"}}]}, turn=turn).open()
    answer = client.prompt()
    assert answer["result"] == {"pid": client.process.pid, "id": answer["id"]}
    assert client.text == 'mine /project "hi" ababab ${x} 01<0>01<1>'


def test_any_method_can_be_scripted(scripted):
    on = {
        "authenticate": [[{"error": {"code": -32000, "message": "No", "data": [1]}}], []],
        "_echo": [{"check": "${params}", "expect": {"n": 1}}, {"result": "${params.n}"}],
        "session/cancel": [{"notify": "_heard"}],
    }
    client = scripted(on=on).open()
    assert client.call("authenticate")["error"] == {"code": -32000, "message": "No", "data": [1]}
    assert client.call("authenticate")["result"] == {}
    assert client.call("_echo", n=1)["result"] == 1
    assert client.call("session/load")["error"]["code"] == -32601
    client.cancel()
    assert client.read() == {"jsonrpc": "2.0", "method": "_heard"}
    client.begin("_echo", n=True)
    assert client.process.wait() == 70
    assert "on._echo[0]: the value.n is true, expected 1" in client.stderr


def test_a_second_answer_is_sent_too(scripted):
    client = scripted(turn=[{"stop": "end_turn"}, {"error": {"code": 1, "message": "x"}}]).open()
    first, second = client.prompt(), client.read()
    assert (second["id"], second["error"]["code"]) == (first["id"], 1)


@pytest.mark.parametrize(
    ("expectation", "answer", "problem"),
    [
        (
            {"expect": {"content": "a"}},
            {"result": {"content": "b"}},
            'content is "b", expected "a"',
        ),
        ({"expect": {"content": {"$contains": "a"}}}, {"result": {}}, 'null, without "a"'),
        ({"expect": {}}, {"error": {"code": 1}}, "got the error"),
        ({"expect_error": {"code": 2}}, {"error": {"code": 1}}, "error.code is 1, expected 2"),
        ({"expect_error": {}, "wait": False}, {"result": {}}, "got the result"),
        ({"within": 0.01}, None, "no answer within 0.01 s"),
    ],
)
def test_a_mismatch_is_loud(scripted, expectation, answer, problem):
    client = scripted(turn=[READ | expectation, {"hang": True}]).open()
    client.answers["fs/read_text_file"] = answer
    client.begin_prompt()
    assert client.read()["params"] == {"sessionId": "session-1", "path": "/project/a"}
    assert client.process.wait() == 70
    assert "script.json: turn[0]: fs/read_text_file: " in client.stderr
    assert problem in client.stderr


def test_a_changed_id_is_a_mismatch(scripted):
    client = scripted(turn=[READ | {"id": "0"}]).open()
    client.begin_prompt()
    client.line()
    client.send(id=0, result={})
    assert client.process.wait() == 70
    assert 'sent with the id "0", answered with 0' in client.stderr


def test_leaving_an_expected_answer_open_is_a_mismatch(scripted):
    client = scripted(turn=[READ | {"expect": {}}]).open()
    client.begin_prompt()
    client.line()
    assert client.leave() == 70
    assert "left without answering" in client.stderr


def test_a_missing_value_is_loud(scripted):
    client = scripted(turn=[{"say": "${params.colour}"}]).open()
    client.begin_prompt()
    assert client.process.wait() == 70
    assert "turn[0]: ${params.colour}: colour is not in" in client.stderr


def test_a_repeat_can_last_until_a_cancel(scripted):
    client = scripted(turn=[{"say": "x", "repeat": "until_cancel"}]).open()
    client.begin_prompt()
    client.read()
    client.cancel()
    assert client.read_until()["result"] == {"stopReason": "cancelled"}


def test_together_is_one_write(scripted):
    steps = [{"say": "${i}", "repeat": 3}, {"stop": "end_turn"}, {"raw": "last\n"}]
    client = scripted(turn=[{"together": steps}]).open()
    client.begin_prompt()
    lines = os.read(client.process.stdout.fileno(), 65536).splitlines()
    assert (len(lines), lines[-1]) == (5, b"last")
    assert b"end_turn" in lines[3]


def test_the_end_of_stdin_ends_a_hang_and_plays_the_end(scripted):
    client = scripted(turn=[{"say": "A"}, {"hang": True}], end=[{"say": "B"}, {"exit": 9}]).open()
    client.begin_prompt()
    assert client.leave() == 9
    client.read(), client.read()
    assert (client.text, client.line()) == ("AB", b"")


def test_reading_can_stop_and_go_on(scripted):
    pause = [{"reading": False}, {"reply": {}}, {"sleep": 0.2}, {"say": "A"}, {"reading": True}]
    client = scripted(on={"session/new": pause}, turn=[{"say": "B"}]).open()
    client.prompt()
    assert client.text == "AB"


def test_a_command_can_be_waited_for(scripted, tmp_path):
    turn = [{"spawn": ["touch", "${cwd}/made"], "wait": True}]
    scripted(turn=turn).open(str(tmp_path)).prompt()
    assert (tmp_path / "made").exists()


def test_children_have_the_parents_and_sessions_asked_for(mockpeer):
    client = mockpeer(script="children").open()
    client.prompt()
    children = [psutil.Process(int(pid)) for pid in client.text.split()]
    try:
        assert [child.ppid() == client.process.pid for child in children] == [True, True, False]
        assert [os.getsid(child.pid) == os.getsid(0) for child in children] == [True, False, False]
    finally:
        for child in children:
            child.kill()


def test_a_child_can_hold_the_pipe(scripted):
    child = {"spawn": ["sleep", "300"], "hold_pipes": True, "save": "child"}
    client = scripted(start=[child, {"raw": "${child}\n"}, {"exit": 7}])
    pid = int(client.line())
    try:
        assert client.process.wait() == 7
        os.set_blocking(client.process.stdout.fileno(), False)
        with pytest.raises(BlockingIOError):
            os.read(client.process.stdout.fileno(), 1)
    finally:
        os.kill(pid, signal.SIGKILL)


def test_the_example_in_the_docs(mockpeer, tmp_path):
    path = tmp_path / "terminal.json"
    path.write_text(re.search(r"```json\n(.*?)```", DOCS.read_text(), re.DOTALL)[1])
    client = mockpeer(script=path).open()
    client.answers = {
        "terminal/create": {"result": {"terminalId": "t9"}},
        "terminal/wait_for_exit": {"result": {"exitCode": 0, "signal": None}},
        "terminal/output": {"result": {"output": "hello\n", "truncated": False}},
        "terminal/release": {"result": {}},
    }
    assert client.prompt()["result"] == {"stopReason": "end_turn"}
    assert client.params("terminal/release") == [{"sessionId": "session-1", "terminalId": "t9"}]
    assert (client.text, client.stderr) == ("It printed hello\n", "")


def test_half_a_surrogate_pair_is_sent_as_its_escape(scripted):
    client = scripted(turn=[{"say": "A\ud83d"}]).open()
    client.begin_prompt()
    line = client.line()
    assert rb'"A\ud83d"' in line
    assert json.loads(line)["method"] == "session/update"
