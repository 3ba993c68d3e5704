import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from libacp.recording import Frame, Recorder, RecordingError, read_recording

SAMPLE = Path(__file__).parent / "samples" / "recording-v1.jsonl"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def contents(path):
    return [(frame.sender, frame.content) for frame in read_recording(path)]


def test_version_1_is_read():
    frames = read_recording(SAMPLE)
    assert frames[0].content["method"] == "initialize"
    assert frames[1] == Frame(0.2, "agent", "Bienvenue à bord")
    assert len(frames) == 3


def test_a_bom_and_crlf_change_nothing(path):
    path.write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read_recording(path) == read_recording(SAMPLE)


def test_every_kind_of_line_comes_back(path):
    deep = {"a": json.loads("[" * 198 + "]" * 198)}
    with Recorder(path) as tap:
        tap("sent", b'{"id":1}')
        for line in [b"banner \xff", b"[1]", b'{"text":"\\ud83d"}', json.dumps(deep).encode()]:
            tap("received", line)
    assert contents(path) == [
        ("client", {"id": 1}),
        ("agent", "banner \ufffd"),
        ("agent", "[1]"),
        ("agent", {"text": "\ufffd"}),
        ("agent", deep),
    ]


def test_secrets_are_masked(path):
    pair = [{"name": "A", "value": "hunter2"}]
    message = {"params": {"mcpServers": [{"env": pair}, {"headers": pair}]}}
    with Recorder(path) as tap:
        tap("sent", json.dumps(message).encode())
        tap("received", json.dumps([message]).encode())
        tap("received", b"starting with token=hunter2")
    assert "hunter2" not in path.read_text()
    servers = read_recording(path)[0].content["params"]["mcpServers"]
    assert servers[0] == {"env": [{"name": "A", "value": "***"}]}


def test_an_existing_file_is_replaced_and_made_private(path):
    path.write_text("old\n" * 100)
    path.chmod(0o644)
    with Recorder(path):
        assert path.stat().st_mode & 0o777 == 0o600
    assert read_recording(path) == []


def test_a_killed_run_leaves_a_readable_file(path):
    program = """import os, sys
from libacp.recording import Recorder
with Recorder(sys.argv[1]) as tap:
    tap("sent", b'{"id":1}')
    os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -signal.SIGKILL
    with path.open("a") as file:
        file.write('{"at":1,"from":"agent","mess')
    assert contents(path) == [("client", {"id": 1})]


def test_a_full_disk_stops_the_recording_and_nothing_else(path):
    program = """import resource, sys
from libacp.recording import Recorder
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
with Recorder(sys.argv[1]) as tap:
    for line in (b"short", b"long" * 100, b"later"):
        tap("received", line)"""
    run = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (run.returncode, run.stderr.count("stopped recording")) == (0, 1)
    assert contents(path) == [("agent", "short")]


def test_an_unwritable_path_is_named(tmp_path):
    missing = tmp_path / "absent" / "run.jsonl"
    with pytest.raises(RecordingError, match=r"absent.*No such file"), Recorder(missing):
        pass


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "line 1: not a recording"),
        ('{"jsonrpc":"2.0"}\n', "line 1: not a recording"),
        ('{"format":"acp-recording","version":2}\n', "version 2"),
        ('{"format":"acp-recording","version":1}\n\n{"at":0}\n', "line 3: a frame is"),
    ],
)
def test_a_bad_file_is_refused_by_place(path, text, problem):
    path.write_text(text)
    with pytest.raises(RecordingError, match=problem):
        read_recording(path)


def test_who_is_logged_in_is_not_recorded(path):
    account = {"label": "Pro", "name": "Ada", "email": "ada@example.com", "organization": None}
    status = {"state": "authenticated", "accounts": [account]}
    with Recorder(path) as tap:
        tap("received", json.dumps({"method": "auth/status_update", "params": status}).encode())
        tap("received", json.dumps({"id": 1, "result": status}).encode())
    masked = status | {"accounts": [account | {"name": "***", "email": "***"}]}
    update, answer = (frame.content for frame in read_recording(path))
    assert update["params"] == answer["result"] == masked
