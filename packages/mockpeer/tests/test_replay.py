import json
from pathlib import Path

import pytest

from libacp.recording import Recorder

RECORDING = Path(__file__).parent / "samples" / "two-turns.jsonl"


@pytest.fixture
def replay(mockpeer):
    def start(path=RECORDING):
        client = mockpeer(replay=path)
        client.answers["terminal/create"] = {"result": {"terminalId": "new-terminal"}}
        client.answers["terminal/release"] = {"result": {}}
        return client

    return start


def test_a_faithful_client_gets_the_run_with_its_own_ids_and_folder(replay):
    client = replay().open()
    client.call("session/set_mode", sessionId="s", modeId="ask")
    assert client.prompt() == {"jsonrpc": "2.0", "id": 103, "result": {"stopReason": "end_turn"}}
    client.begin_prompt("again")
    client.read()
    client.cancel()
    assert client.read()["result"] == {"stopReason": "cancelled"}
    assert client.text == "In /project, not /old/app-two. Working"
    assert client.params("terminal/create")[0]["cwd"] == "/project/src"
    assert client.params("terminal/release")[0]["terminalId"] == "new-terminal"
    assert (client.leave(), client.stderr) == (0, "")


def test_each_departure_is_told_and_the_replay_goes_on(replay):
    client = replay().open()
    del client.answers["terminal/release"]
    assert client.call("_extra")["error"]["code"] == -32601
    assert client.prompt("other")["result"] == {"stopReason": "end_turn"}
    assert client.prompt("again")["result"] == {"stopReason": "cancelled"}
    assert client.prompt("one too many")["error"]["code"] == -32603
    assert client.leave() == 0
    assert [line.removeprefix("mockpeer: replay: ") for line in client.stderr.splitlines()] == [
        "frame 5: the client sent _extra, not session/set_mode",
        "frame 5: the client sent session/prompt, not session/set_mode",
        'frame 7: session/prompt: params.prompt[0].text is "other", expected "hi"',
        'frame 11: terminal/release: error is {"code":-32601,"message":"Method not found"},'
        " expected null",
        "frame 16: the client did not send session/cancel",
        "the client sent session/prompt after the end of the recording",
    ]


def test_a_client_that_loads_gets_the_recorded_session_under_its_own_id(replay):
    client = replay()
    client.call("initialize", protocolVersion=1)
    client.session = "mine"
    assert client.call("session/load", sessionId="mine", cwd="/new", mcpServers=[])["result"] == {}
    assert client.prompt()["result"] == {"stopReason": "end_turn"}
    assert client.params("session/update")[0]["sessionId"] == "mine"
    assert client.text.startswith("In /new,")


@pytest.mark.slow
def test_a_client_that_never_answers_does_not_hang_the_turn(replay):
    client = replay().open()
    client.answers["terminal/release"] = None
    assert client.prompt()["result"] == {"stopReason": "end_turn"}
    assert "did not answer terminal/release" in client.stderr


def test_a_client_that_leaves_mid_turn_ends_the_replay(replay):
    client = replay().open()
    client.begin_prompt()
    client.line()
    assert client.leave() == 0
    assert "frame 9: the client left before the end" in client.stderr


def test_a_recording_that_was_cut_short_fails_the_open_prompt(replay, tmp_path):
    path = tmp_path / "cut.jsonl"
    path.write_text(RECORDING.read_text().split("In /old")[0])
    client = replay(path).open()
    assert client.prompt()["error"]["code"] == -32603
    assert "ends before session/prompt is answered" in client.stderr


def test_an_elicitation_names_the_live_request_that_it_belongs_to(replay, tmp_path):
    path = tmp_path / "login.jsonl"
    asking = {"id": 1, "method": "elicitation/create", "params": {"requestId": 7}}
    with Recorder(path) as tap:
        tap("sent", json.dumps({"id": 7, "method": "authenticate", "params": {}}).encode())
        tap("received", json.dumps(asking).encode())
    client = replay(path)
    client.send(id="live", method="authenticate", params={})
    assert json.loads(client.line())["params"] == {"requestId": "live"}


def test_a_recorded_run_replays_exactly(mockpeer, tmp_path):
    path = tmp_path / "run.jsonl"
    live = mockpeer(elicit=1)
    send, line = live.send, live.line
    with Recorder(path) as tap:

        def tapped_send(**members):
            tap("sent", json.dumps(members).encode())
            send(**members)

        def tapped_line():
            tap("received", data := line())
            return data

        live.send, live.line = tapped_send, tapped_line
        live.open().prompt()
    again = mockpeer(replay=path).open()
    again.prompt()
    assert len(live.seen) == 10
    assert (again.seen, again.leave(), again.stderr) == (live.seen, 0, "")
